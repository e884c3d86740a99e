"""The sections of an analysis report that describe incidents: the verdict, the timeline and the offenders."""

from collections.abc import Iterator

from detectors.incidents import Incident, RuleHistory, describe_rule, group_by_host, group_incidents
from detectors.report.chart import Span, SpanChart
from detectors.report.page import Facts, Heading, Lead, Part, Section, Table
from detectors.report.parameters import MAX_VERDICT_INCIDENTS
from detectors.report.time_axis import TimeAxis
from detectors.report.trace_times import TraceClock
from detectors.result import AnalysisResult


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


class IncidentSections:
    """Describes the incidents of `result`, with times formatted by `clock`."""

    def __init__(self, result: AnalysisResult, clock: TraceClock) -> None:
        self.incidents = group_incidents(result.events)
        self.rules = [rule for incident in self.incidents for rule in incident.rules]
        self._incidents_by_host = group_by_host(self.incidents)
        self._clock, self._format_address = clock, result.trace.format_address

    def build_verdict(self) -> list[Part]:
        """Return who attacked whom, when, why and with what response, or that nothing was found."""
        if not self.incidents:
            return [Lead("No attack was found. No alert was raised and no host was blocked.", "good")]
        enforced_count = sum(rule.block.enforced for rule in self.rules)
        if enforced_count:
            response = f"Installed {format_count(enforced_count, 'blocking rule')}."
        elif self.rules:
            response = (
                f"Nothing was blocked: alert mode only reported {format_count(len(self.rules), 'rule')}."
            )
        else:
            response = "Nothing was blocked."
        incident_count, source_count = len(self.incidents), len(self._incidents_by_host)
        summary = (
            f"Found {format_count(incident_count, 'incident')} from {format_count(source_count, 'source')}."
        )
        incidents = sorted(self.incidents, key=lambda incident: not incident.rules)[:MAX_VERDICT_INCIDENTS]
        parts: list[Part] = [Lead(f"{summary} {response}", "bad" if self.rules else "warn")]
        for incident in incidents:
            parts += self._describe_incident(incident, f"{self._name_source(incident)}: ")
        if omitted_count := incident_count - len(incidents):
            parts.append(f"See Offenders for {format_count(omitted_count, 'more incident')}.")
        return parts

    def build_timeline(self, axis: TimeAxis) -> SpanChart:
        """Return one row per offender, with a bar on `axis` for each of its rules."""

        def build_span(rule: RuleHistory) -> Span:
            block = rule.block
            times = (block.at, rule.release.at if rule.release else axis.times[-1])
            start, end = (axis.to_position(time) / axis.positions[-1] for time in times)
            action = block.rule.action if block.enforced else f"would {block.rule.action}"
            return Span(
                start, end, f"{block.id}: {action} {block.rule.scope}", "bad" if action == "drop" else "warn"
            )

        rows = {
            self._format_address(host): spans
            for host, incidents in self._incidents_by_host.items()
            if (spans := [build_span(rule) for incident in incidents for rule in incident.rules])
        }
        start_label, end_label = (self._clock.format_time(axis.times[index]) for index in (0, -1))
        return SpanChart(rows, start_label, end_label)

    def build_offenders(self) -> Section:
        """Return every incident and every rule, grouped by offender."""
        parts: list[Part] = []
        for incidents in self._incidents_by_host.values():
            parts.append(Heading(self._name_source(incidents[0]), level=3))
            for incident in incidents:
                parts += self._describe_incident(incident)
                if incident.rules:
                    rows = [self._build_rule_row(rule) for rule in incident.rules]
                    parts.append(Table(["Block", "Rule", "Scope", "Start", "End"], rows, max_rows=None))
        return Section("Offenders", parts)

    def _name_source(self, incident: Incident) -> str:
        if not incident.alerts or incident.alerts[0].ip:
            return self._format_address(incident.host)
        alert = incident.alerts[0]
        return f"Many or spoofed sources at {alert.mac or f'port {alert.switch}:{alert.port}'}"

    def _describe_incident(self, incident: Incident, prefix: str = "") -> Iterator[Part]:
        yield Heading(f"{prefix}{incident.describe_attack(self._format_address)}", level=4)
        start = self._clock.format_time(incident.started_at, with_date=True)
        detectors = " and ".join(incident.detectors) or "the policy"
        response = self._describe_response(incident)
        yield Facts({"Detected": f"{start}, by {detectors}", "Reason": incident.reason, "Response": response})

    def _describe_response(self, incident: Incident) -> str:
        if not incident.rules:
            if incident.rejections:
                return f"not blocked: {incident.rejections[-1].reason}"
            return "alert only; no rule was installed"
        first_rule, last_rule = incident.rules[0], incident.rules[-1]
        start = self._clock.format_time(first_rule.block.at)
        releases = [rule.release for rule in incident.rules if rule.release]
        if len(releases) < len(incident.rules):
            end = "still active at the end of the trace"
        else:
            end = f"released at {self._clock.format_time(max(release.at for release in releases))}"
        rule_text = describe_rule(last_rule.block, self._format_address)
        if first_rule is last_rule:
            return f"from {start}, {rule_text}; {end}"
        return f"{len(incident.rules)} rules from {start}, the last being: {rule_text}; {end}"

    def _build_rule_row(self, rule: RuleHistory) -> tuple[object, ...]:
        block, release, format_time = rule.block, rule.release, self._clock.format_time
        end = (
            f"{format_time(release.at)}: {release.reason}"
            if release
            else "still active at the end of the trace"
        )
        return (
            str(block.id),
            describe_rule(block, self._format_address),
            block.rule.scope,
            format_time(block.at),
            end,
        )
