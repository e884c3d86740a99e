// Renders each chart of a report from the JSON in its `data-chart` attribute.

// Returns the formatter of a `TimeAxis`, which maps axis positions to trace times by linear interpolation.
function createTimeFormatter({ positions, times, start_time: startTime }) {
  const duration = times.at(-1) - times[0];
  return (x) => {
    const index = Math.max(1, positions.findIndex((position) => position >= Math.min(x, positions.at(-1))));
    const fraction = (x - positions[index - 1]) / (positions[index] - positions[index - 1]);
    const seconds = times[index - 1] + fraction * (times[index] - times[index - 1]);
    const text = new Date(1000 * ((startTime ?? 0) + seconds)).toISOString();
    const clockText = text.slice(11, duration < 10 ? 21 : 19);
    if (duration < 86_400) return clockText;
    return `${startTime === null ? `${Math.floor(seconds / 86_400)} d` : text.slice(5, 10)} ${clockText.slice(0, 5)}`;
  };
}

for (const container of document.querySelectorAll("[data-chart]")) {
  const spec = JSON.parse(container.dataset.chart);
  renderChart(container, { ...spec, formatX: spec.timeAxis && createTimeFormatter(spec.timeAxis) });
}
