// Line charts on Apache ECharts, for the reports and the dashboard. Defines the global `renderChart`.
// Colours are CSS variables, so a chart follows the colour scheme without being rendered again.

globalThis.renderChart = (() => {
  const PALETTE = ["blue", "warn", "teal", "violet", "muted", "good", "bad"];
  const PRINT_WIDTH_PIXELS = 680; // the printable width of A4
  const formatNumber = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
  const toCssColor = (name) => `var(--${name})`;

  function createElement(tagName, className, ...children) {
    const element = Object.assign(document.createElement(tagName), { className });
    element.append(...children); // strings become text nodes, never markup
    return element;
  }

  function createLegendItem(name, color, className) {
    const swatch = createElement("i", className);
    swatch.style.color = toCssColor(color);
    return createElement("li", "", swatch, name);
  }

  function createPlot(container) {
    const plotElement = createElement("div", "chart-plot");
    plotElement.ariaHidden = "true";
    container.append(plotElement, createElement("ul", "chart-legend"));
    const plot = echarts.init(plotElement, null, { renderer: "svg" });
    const listeners = new AbortController();
    let isPrinting = false;
    function fitWidth() {
      plot.resize({ width: isPrinting ? PRINT_WIDTH_PIXELS : "auto" });
      plot.getZr().flush(); // no animation frame occurs before printing
      // With a view box, the print style sheet can scale the chart to any paper size.
      plotElement.querySelector("svg").setAttribute("viewBox", `0 0 ${plot.getWidth()} ${plot.getHeight()}`);
    }
    const observer = new ResizeObserver(() => {
      if (container.isConnected) return fitWidth();
      observer.disconnect();
      listeners.abort();
      plot.dispose();
    });
    observer.observe(plotElement);
    for (const eventType of ["beforeprint", "afterprint"]) {
      const handlePrintEvent = () => {
        isPrinting = eventType === "beforeprint";
        fitWidth();
      };
      addEventListener(eventType, handlePrintEvent, { signal: listeners.signal });
    }
    return plot;
  }

  // Returns the tooltip for the axis position `x`: each line's value, and the markers within 1% of the axis.
  function createTooltip(spec, items) {
    const x = items[0].axisValue;
    const tolerance = (spec.xMax - spec.xMin) / 100;
    const textLines = [
      (spec.formatX ?? formatNumber)(x),
      ...items.filter(({ value }) => value[1] !== null).map(({ seriesName, value }) => `${seriesName}: ${formatNumber(value[1])}`),
      ...spec.markers.filter((marker) => Math.abs(marker.x - x) <= tolerance).slice(0, 3).map((marker) => marker.tooltip || marker.kind),
    ];
    return createElement("div", "chart-tooltip", textLines.join("\n"));
  }

  function buildLineSeries({ name, points, color, filled }) {
    const isIsolated = (index) => (points[index - 1]?.[1] ?? null) === null && (points[index + 1]?.[1] ?? null) === null;
    return {
      type: "line",
      name,
      data: points.map((value, index) => (value[1] !== null && isIsolated(index) ? { value, symbol: "circle" } : value)),
      symbol: "none",
      symbolSize: 4,
      color: toCssColor(color),
      lineStyle: { width: 1.6 },
      areaStyle: filled ? { opacity: 0.14 } : undefined,
      emphasis: { disabled: true },
    };
  }

  function buildAnnotationSeries({ markers, spans, thresholds }) {
    const buildStyle = (color) => ({ color: toCssColor(color), type: "dashed", width: 1 });
    return {
      type: "line",
      data: [],
      markLine: {
        silent: true,
        symbol: "none",
        precision: 6,
        label: { show: false },
        data: [
          ...markers.map(({ x, color }) => ({ xAxis: x, lineStyle: { ...buildStyle(color), opacity: 0.6 } })),
          ...Object.values(thresholds).map((y) => ({ yAxis: y, lineStyle: buildStyle("bad") })),
        ],
      },
      markArea: {
        silent: true,
        data: spans.map(({ start, end, color }) => [{ xAxis: start, itemStyle: { color: toCssColor(color), opacity: 0.13 } }, { xAxis: end }]),
      },
    };
  }

  function buildOption(spec) {
    const axisLabel = { color: toCssColor("muted"), fontSize: 12, hideOverlap: true };
    const lineStyle = { color: toCssColor("border") };
    const minimumTop = Math.max(0, ...Object.values(spec.thresholds));
    const isCountAxis = !spec.formatX && spec.lines.every(({ points }) => points.every(([x]) => Number.isInteger(x)));
    return {
      animation: false,
      textStyle: { fontFamily: "system-ui, sans-serif" },
      grid: { left: 44, right: 12, top: 10, bottom: spec.xLabel ? 42 : 24 },
      tooltip: {
        trigger: "axis",
        confine: true,
        backgroundColor: toCssColor("surface"),
        borderColor: toCssColor("border"),
        textStyle: { color: toCssColor("text"), fontSize: 12 },
        formatter: (items) => createTooltip(spec, items),
      },
      xAxis: {
        type: spec.isTimeAxis ? "time" : "value",
        min: spec.xMin,
        max: spec.xMax,
        splitNumber: spec.isTimeAxis ? 4 : 5,
        minInterval: isCountAxis ? 1 : undefined,
        name: spec.xLabel,
        nameLocation: "middle",
        nameGap: 26,
        nameTextStyle: axisLabel,
        axisLabel: { ...axisLabel, showMaxLabel: isCountAxis, alignMaxLabel: "right", textMargin: [0, 6], formatter: (x) => (spec.formatX ?? formatNumber)(x) },
        axisLine: { lineStyle },
        splitLine: { show: false },
      },
      yAxis: {
        min: 0,
        max: spec.yMax ?? (({ max }) => (max > minimumTop ? null : 1.25 * minimumTop || 1)),
        splitNumber: 3,
        interval: spec.yMax ? spec.yMax / 4 : undefined,
        axisLabel: { ...axisLabel, formatter: (y) => formatNumber(y) },
        axisLine: { show: false },
        axisTick: { show: false },
        splitLine: { lineStyle },
      },
      series: [...spec.lines.map(buildLineSeries), buildAnnotationSeries(spec)],
    };
  }

  /**
   * Render or update the chart in `container`.
   * `spec.lines` has {name, points, color, filled}; a point whose y is null leaves a gap. `spec.markers` has
   * {x, kind, tooltip, color}, `spec.spans` has {start, end, kind, color}, and `spec.thresholds` maps names to y.
   */
  return function renderChart(container, { lines, markers = [], spans = [], thresholds = {}, ...axes }) {
    const spec = {
      ...axes,
      thresholds,
      lines: lines.map((line, index) => ({ ...line, color: line.color || PALETTE[index % PALETTE.length] })),
      markers: markers.map((marker) => ({ ...marker, color: marker.color || "violet" })),
      spans: spans.map((span) => ({ ...span, color: span.color || "warn" })),
    };
    const plot = container.firstChild ? echarts.getInstanceByDom(container.firstChild) : createPlot(container);
    plot.setOption(buildOption(spec), { replaceMerge: ["series"] });
    const createKindItems = (items, className) =>
      [...new Map(items.map(({ kind, color }) => [kind, color]))].map(([kind, color]) => createLegendItem(kind, color, className));
    container.lastChild.replaceChildren(
      ...spec.lines.map(({ name, color }) => createLegendItem(name, color, "")),
      ...Object.keys(thresholds).map((name) => createLegendItem(name, "bad", "dashed")),
      ...createKindItems(spec.spans, "span"),
      ...createKindItems(spec.markers, "marker"),
    );
  };
})();
