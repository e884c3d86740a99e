# Prometheus alert rules for ryu-ids. See docs/monitoring.md.
groups:
  - name: ryu-ids
    rules:
      - alert: RyuIdsDown
        expr: up{job="ryu-ids"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The controller at {{ $labels.instance }} does not answer."
      - alert: RyuIdsEngineNotReady
        expr: ryu_ids_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The engine at {{ $labels.instance }} is not scoring, so attacks are not detected."
      - alert: RyuIdsNoSwitch
        expr: ryu_ids_switches + ryu_ids_standby_switches == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No switch is connected to {{ $labels.instance }}."
      - alert: RyuIdsSwitchDisconnected
        expr: ryu_ids_missing_switches > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Switches that disconnected from {{ $labels.instance }}: {{ $value }}."
      - alert: RyuIdsBlockNotEnforced
        expr: ryu_ids_unenforced_blocks > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Blocks of {{ $labels.instance }} that no switch enforces: {{ $value }}."
      - alert: RyuIdsFault
        expr: ryu_ids_faults > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "`ryu-ids status` lists a fault at {{ $labels.instance }}."
      - alert: RyuIdsProcessRestarting
        expr: increase(ryu_ids_restarts_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "The process {{ $labels.child }} at {{ $labels.instance }} restarts repeatedly."
      - alert: RyuIdsEngineOverloaded
        expr: rate(ryu_ids_shed_total{child="engine"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The engine at {{ $labels.instance }} drops polls; raise poll_interval."
      - alert: RyuIdsNotificationFailed
        expr: increase(ryu_ids_notifications_total{result="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not deliver a notification."
      - alert: RyuIdsNewBlock
        expr: increase(ryu_ids_events_total{type="block"}[5m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} reported a new block; see `ryu-ids blocks`."
