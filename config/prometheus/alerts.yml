# docs/runbook.md has an entry for each alert. The worker judges each sensor against its own noise and
# cadence, so nothing here depends on units or rates.
groups:
  - name: streamer-sensors
    # Dropping `instance` and looking back a minute keeps an alert going while its key moves to another worker.
    rules:
      # Sensors seldom fail together. This holds where at least two, and at least half, of a site's are disputed.
      - record: site:streamer_disputed_together
        expr: >-
          sum by (fleet, target, site) (max_over_time(streamer_site_disputed_keys[1m])) >= 2
          >= sum by (fleet, target, site) (max_over_time(streamer_site_keys[1m])) / 2

      - alert: ReferenceSuspect
        expr: site:streamer_disputed_together
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} sensors at {{ $labels.site }} contradict its reference{{ with $labels.target }} ({{ . }}){{ end }}: check the reference"
          runbook: docs/runbook.md#referencesuspect

      - alert: SensorDisputed
        expr: >-
          max by (fleet, target, key) (max_over_time(streamer_key_attention{reason="disputed"}[1m]))
          unless on (fleet, target, key) (
            max_over_time(streamer_key_site[1m])
            and on (fleet, target, site) max_over_time(site:streamer_disputed_together[10m])
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.key }}{{ with $labels.target }} ({{ . }}){{ end }} and its references contradict each other"
          runbook: docs/runbook.md#sensordisputed

      - alert: SensorStuck
        expr: max by (fleet, target, key) (max_over_time(streamer_key_attention{reason="stuck"}[1m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A feature of {{ $labels.key }}{{ with $labels.target }} ({{ . }}){{ end }} has stopped moving"
          runbook: docs/runbook.md#sensorstuck

      - alert: SensorCoverageLost
        expr: max by (fleet, target, key) (max_over_time(streamer_key_attention{reason="coverage_lost"}[1m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "References of {{ $labels.key }}{{ with $labels.target }} ({{ . }}){{ end }} fall outside its intervals too often"
          runbook: docs/runbook.md#sensorcoveragelost

      - alert: SensorNeedsRecalibration
        expr: max by (fleet, target, key) (max_over_time(streamer_key_attention{reason="needs_recalibration"}[1m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The interval of {{ $labels.key }}{{ with $labels.target }} ({{ . }}){{ end }} has grown too wide"
          runbook: docs/runbook.md#sensorneedsrecalibration

      - alert: SensorUncalibrated
        expr: max by (fleet, target, key) (max_over_time(streamer_key_attention{reason="uncalibrated"}[1m]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.key }}{{ with $labels.target }} ({{ . }}){{ end }} sends readings but has no calibration"
          runbook: docs/runbook.md#sensoruncalibrated

      - alert: SensorSilent
        expr: max by (fleet, key) (max_over_time(streamer_key_attention{reason="silent"}[1m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.key }} has stopped sending"
          runbook: docs/runbook.md#sensorsilent

      - alert: SensorChanged
        expr: max by (fleet, target, key) (max_over_time(streamer_key_attention{reason="changed"}[1m]))
        for: 2m
        labels: {severity: info}
        annotations:
          summary: "The response of {{ $labels.key }}{{ with $labels.target }} ({{ . }}){{ end }} changed abruptly"
          runbook: docs/runbook.md#sensorchanged

      - alert: SensorInTwoPartitions
        expr: max by (fleet, key) (max_over_time(streamer_key_attention{reason="split"}[1m]))
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Readings of {{ $labels.key }} arrive on more than one partition"
          runbook: docs/runbook.md#sensorintwopartitions

      - alert: MoreSensorsNeedAttention
        expr: >-
          sum by (fleet, reason) (streamer_attention_keys)
          - (count by (fleet, reason) (streamer_key_attention) or 0 * sum by (fleet, reason) (streamer_attention_keys))
          > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} more sensors need attention ({{ $labels.reason }}) than have alerts of their own"
          runbook: docs/runbook.md#moresensorsneedattention

  - name: streamer-service
    rules:
      - record: fleet:streamer_records:rate10m
        expr: >-
          sum by (fleet) (rate(streamer_events_total[10m]))
          + sum by (fleet) (rate(streamer_skipped_total[10m]))
          + sum by (fleet) (rate(streamer_rejects_total[10m]))

      - alert: StreamerRejects
        expr: >-
          sum by (fleet, reason) (rate(streamer_rejects_total[10m]))
          / on (fleet) group_left fleet:streamer_records:rate10m
          > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of records are rejected as {{ $labels.reason }}"
          runbook: docs/runbook.md#streamerrejects

      # Over a minute's work is waiting, or one partition keeps falling further behind.
      - alert: StreamerLag
        expr: >-
          sum by (fleet) (streamer_lag_messages) > 60 * fleet:streamer_records:rate10m
          or sum by (fleet) (
            min_over_time(streamer_lag_messages[5m]) > 1000 + 1.1 * max_over_time(streamer_lag_messages[5m] offset 10m)
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.fleet }} is {{ $value | humanize }} messages behind"
          runbook: docs/runbook.md#streamerlag

      # The loop beats while it waits, so a quiet topic is healthy.
      - alert: StreamerWorkerDown
        expr: >-
          min by (job, instance) (up{job="streamer"} == 0 or (streamer_healthy == 0 unless streamer_failing_seconds > 0))
          or absent(up{job="streamer"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ or $labels.instance "Every worker" }} is down or stuck'
          runbook: docs/runbook.md#streamerworkerdown

      - alert: StreamerCannotCommit
        expr: streamer_failing_seconds > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has been unable to commit for {{ $value | humanizeDuration }}; its /healthz says why"
          runbook: docs/runbook.md#streamercannotcommit

      - alert: StreamerNearKeyLimit
        expr: max by (fleet) (streamer_key_limit_ratio) > 0.8
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A partition of {{ $labels.fleet }} holds {{ $value | humanizePercentage }} of the keys that it may"
          runbook: docs/runbook.md#streamernearkeylimit

      - alert: StreamerWorkerNotReady
        expr: streamer_ready == 0 unless streamer_failing_seconds > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot join its group or finish restoring"
          runbook: docs/runbook.md#streamerworkernotready
