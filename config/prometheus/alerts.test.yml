# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: each reason fires its own alert for its own key, and a blip fires none
    interval: 30s
    input_series:
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="a",reason="coverage_lost"}', values: 1x20}
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="b",reason="needs_recalibration"}', values: 1x20}
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="c",reason="silent"}', values: 1x20}
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="d",reason="changed"}', values: 1x20}
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="blip",reason="silent"}', values: _x8 1x3 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: SensorSilent, exp_alerts: []}
      - eval_time: 6m
        alertname: SensorCoverageLost
        exp_alerts:
          - exp_labels: {fleet: f, key: a, severity: warning}
            exp_annotations:
              summary: References of a fall outside its intervals too often
              runbook: docs/runbook.md#sensorcoveragelost
      - eval_time: 6m
        alertname: SensorNeedsRecalibration
        exp_alerts:
          - exp_labels: {fleet: f, key: b, severity: warning}
            exp_annotations:
              summary: The interval of b has grown too wide
              runbook: docs/runbook.md#sensorneedsrecalibration
      - eval_time: 9m30s
        alertname: SensorSilent
        exp_alerts: &c_is_silent
          - exp_labels: {fleet: f, key: c, severity: warning}
            exp_annotations: {summary: c has stopped sending, runbook: "docs/runbook.md#sensorsilent"}
      - eval_time: 6m
        alertname: SensorChanged
        exp_alerts:
          - exp_labels: {fleet: f, key: d, severity: info}
            exp_annotations: {summary: The response of d changed abruptly, runbook: "docs/runbook.md#sensorchanged"}

  - name: an alert follows its key to another worker, and ends when the key recovers
    interval: 30s
    input_series:
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="c",reason="silent"}', values: 1x12 stale}
      - {series: 'streamer_key_attention{fleet="f",instance="w2",key="c",reason="silent"}', values: _x14 1x6 stale}
    alert_rule_test:
      - {eval_time: 6m30s, alertname: SensorSilent, exp_alerts: *c_is_silent}
      - {eval_time: 8m, alertname: SensorSilent, exp_alerts: *c_is_silent}
      - {eval_time: 12m, alertname: SensorSilent, exp_alerts: []}

  - name: sensors beyond the cap are counted
    interval: 30s
    input_series:
      - {series: 'streamer_attention_keys{fleet="f",instance="w1",reason="silent"}', values: 1x20}
      - {series: 'streamer_attention_keys{fleet="f",instance="w1",reason="changed"}', values: 30x20}
      - {series: 'streamer_attention_keys{fleet="f",instance="w2",reason="changed"}', values: 12x20}
      - {series: 'streamer_attention_keys{fleet="f",instance="w1",reason="coverage_lost"}', values: 0x20}
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="c",reason="silent"}', values: 1x20}
    alert_rule_test:
      - eval_time: 6m
        alertname: MoreSensorsNeedAttention
        exp_alerts:
          - exp_labels: {fleet: f, reason: changed, severity: warning}
            exp_annotations:
              summary: 42 more sensors need attention (changed) than have alerts of their own
              runbook: docs/runbook.md#moresensorsneedattention

  - name: rejects fire by their share, whatever the rate
    interval: 1m
    input_series:
      - {series: 'streamer_events_total{fleet="slow"}', values: 0+3x20}
      - {series: 'streamer_skipped_total{fleet="slow"}', values: 0x20}
      - {series: 'streamer_rejects_total{fleet="slow",reason="bad_json"}', values: 0+1x20}
      - {series: 'streamer_rejects_total{fleet="slow",reason="no_key"}', values: 0x20}
      - {series: 'streamer_events_total{fleet="fast"}', values: 0+1000000x20}
      - {series: 'streamer_skipped_total{fleet="fast"}', values: 0x20}
      - {series: 'streamer_rejects_total{fleet="fast",reason="bad_json"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: StreamerRejects
        exp_alerts:
          - exp_labels: {fleet: slow, reason: bad_json, severity: warning}
            exp_annotations: {summary: 25% of records are rejected as bad_json, runbook: "docs/runbook.md#streamerrejects"}

  - name: lag is judged against the rate of work, or by its growth
    interval: 1m
    input_series:
      - {series: 'streamer_lag_messages{fleet="busy"}', values: 20000x40}
      - {series: 'streamer_events_total{fleet="busy"}', values: 0+6000000x40}
      - {series: 'streamer_skipped_total{fleet="busy"}', values: 0x40}
      - {series: 'streamer_rejects_total{fleet="busy"}', values: 0x40}
      - {series: 'streamer_lag_messages{fleet="blocked"}', values: 5x40}
      - {series: 'streamer_events_total{fleet="blocked"}', values: 7x40}
      - {series: 'streamer_skipped_total{fleet="blocked"}', values: 0x40}
      - {series: 'streamer_rejects_total{fleet="blocked"}', values: 0x40}
      - {series: 'streamer_lag_messages{fleet="slipping"}', values: 0+1000x40}
      - {series: 'streamer_events_total{fleet="slipping"}', values: 0+6000000x40}
      - {series: 'streamer_skipped_total{fleet="slipping"}', values: 0x40}
      - {series: 'streamer_rejects_total{fleet="slipping"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 9m, alertname: StreamerLag, exp_alerts: []}
      - eval_time: 30m30s
        alertname: StreamerLag
        exp_alerts:
          - exp_labels: {fleet: blocked, severity: warning}
            exp_annotations: {summary: blocked is 5 messages behind, runbook: "docs/runbook.md#streamerlag"}
          - exp_labels: {fleet: slipping, severity: warning}
            exp_annotations: {summary: slipping is 26k messages behind, runbook: "docs/runbook.md#streamerlag"}

  - name: a quiet topic raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="streamer",instance="w1"}', values: 1x60}
      - {series: 'streamer_healthy{job="streamer",instance="w1",fleet="f"}', values: 1x60}
      - {series: 'streamer_ready{job="streamer",instance="w1",fleet="f"}', values: 1x60}
      - {series: 'streamer_lag_messages{fleet="f"}', values: 0x60}
      - {series: 'streamer_events_total{fleet="f"}', values: 7x60}
      - {series: 'streamer_skipped_total{fleet="f"}', values: 0x60}
      - {series: 'streamer_rejects_total{fleet="f"}', values: 1x60}
    promql_expr_test:
      - {eval_time: 60m, expr: ALERTS, exp_samples: []}

  - name: a worker is down if it is gone or stuck, but not for a quick restart
    interval: 1m
    input_series:
      - {series: 'up{job="streamer",instance="gone"}', values: 1 0x10}
      - {series: 'up{job="streamer",instance="stuck"}', values: 1x11}
      - {series: 'streamer_healthy{job="streamer",instance="stuck",fleet="f"}', values: 1 0x10}
      - {series: 'up{job="streamer",instance="restarted"}', values: 1x4 0 1x5}
      - {series: 'up{job="other",instance="other"}', values: 0x11}
    alert_rule_test:
      - eval_time: 5m30s
        alertname: StreamerWorkerDown
        exp_alerts:
          - exp_labels: {job: streamer, instance: gone, severity: critical}
            exp_annotations: {summary: gone is down or stuck, runbook: "docs/runbook.md#streamerworkerdown"}
          - exp_labels: {job: streamer, instance: stuck, severity: critical}
            exp_annotations: {summary: stuck is down or stuck, runbook: "docs/runbook.md#streamerworkerdown"}

  - name: having no worker at all is noticed
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x5}
    alert_rule_test:
      - eval_time: 5m
        alertname: StreamerWorkerDown
        exp_alerts:
          - exp_labels: {job: streamer, severity: critical}
            exp_annotations: {summary: Every worker is down or stuck, runbook: "docs/runbook.md#streamerworkerdown"}

  - name: a worker may take some minutes to restore
    interval: 1m
    input_series:
      - {series: 'streamer_ready{instance="cut-off"}', values: 0x15}
      - {series: 'streamer_ready{instance="large"}', values: 1x5 0x9}
    alert_rule_test:
      - eval_time: 12m
        alertname: StreamerWorkerNotReady
        exp_alerts:
          - exp_labels: {instance: cut-off, severity: critical}
            exp_annotations:
              summary: cut-off cannot join its group or finish restoring
              runbook: docs/runbook.md#streamerworkernotready

  - name: an alert names the target, but a silent or split key has one alert for all its targets
    interval: 30s
    input_series:
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="a",reason="stuck",target="no2"}', values: 1x80}
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="b",reason="uncalibrated",target="o3"}', values: 1x80}
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="c",reason="silent",target="no2"}', values: 1x80}
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="c",reason="silent",target="o3"}', values: 1x80}
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="c",reason="split",target="no2"}', values: 1x80}
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="c",reason="split",target="o3"}', values: 1x80}
    alert_rule_test:
      - eval_time: 6m
        alertname: SensorStuck
        exp_alerts:
          - exp_labels: {fleet: f, key: a, target: no2, severity: warning}
            exp_annotations:
              summary: "A feature of a (no2) has stopped moving"
              runbook: docs/runbook.md#sensorstuck
      - {eval_time: 20m, alertname: SensorUncalibrated, exp_alerts: []}
      - eval_time: 31m
        alertname: SensorUncalibrated
        exp_alerts:
          - exp_labels: {fleet: f, key: b, target: o3, severity: warning}
            exp_annotations:
              summary: "b (o3) sends readings but has no calibration"
              runbook: docs/runbook.md#sensoruncalibrated
      - {eval_time: 6m, alertname: SensorSilent, exp_alerts: *c_is_silent}
      - eval_time: 6m
        alertname: SensorInTwoPartitions
        exp_alerts:
          - exp_labels: {fleet: f, key: c, severity: warning}
            exp_annotations:
              summary: "Readings of c arrive on more than one partition"
              runbook: docs/runbook.md#sensorintwopartitions

  - name: most of a site's sensors disputed together, on any workers, raise one alert and none of their own
    interval: 30s
    input_series:
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="a",reason="disputed"}', values: 1x20}
      - {series: 'streamer_key_site{fleet="f",instance="w1",key="a",site="roof"}', values: 1x20}
      - {series: 'streamer_key_attention{fleet="f",instance="w2",key="b",reason="disputed"}', values: 1x20}
      - {series: 'streamer_key_site{fleet="f",instance="w2",key="b",site="roof"}', values: 1x20}
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="c",reason="disputed"}', values: 1x20}
      - {series: 'streamer_key_site{fleet="f",instance="w1",key="c",site="yard"}', values: 1x20}
      - {series: 'streamer_key_attention{fleet="f",instance="w1",key="d",reason="disputed"}', values: 1x20}
      - {series: 'streamer_key_site{fleet="f",instance="w1",key="d",site="yard"}', values: 1x20}
      - {series: 'streamer_site_keys{fleet="f",instance="w1",site="roof"}', values: 2x20}
      - {series: 'streamer_site_disputed_keys{fleet="f",instance="w1",site="roof"}', values: 1x20}
      - {series: 'streamer_site_keys{fleet="f",instance="w2",site="roof"}', values: 1x20}
      - {series: 'streamer_site_disputed_keys{fleet="f",instance="w2",site="roof"}', values: 1x20}
      - {series: 'streamer_site_keys{fleet="f",instance="w1",site="yard"}', values: 2x20}
      - {series: 'streamer_site_disputed_keys{fleet="f",instance="w1",site="yard"}', values: 2x20}
      - {series: 'streamer_site_keys{fleet="f",instance="w2",site="yard"}', values: 9x20}
      - {series: 'streamer_site_disputed_keys{fleet="f",instance="w2",site="yard"}', values: 0x20}
    alert_rule_test:
      - eval_time: 6m
        alertname: ReferenceSuspect
        exp_alerts:
          - exp_labels: {fleet: f, site: roof, severity: warning}
            exp_annotations:
              summary: "2 sensors at roof contradict its reference: check the reference"
              runbook: docs/runbook.md#referencesuspect
      - eval_time: 6m
        alertname: SensorDisputed
        exp_alerts:
          - exp_labels: {fleet: f, key: c, severity: warning}
            exp_annotations:
              summary: "c and its references contradict each other"
              runbook: docs/runbook.md#sensordisputed
          - exp_labels: {fleet: f, key: d, severity: warning}
            exp_annotations:
              summary: "d and its references contradict each other"
              runbook: docs/runbook.md#sensordisputed

  - name: a worker that cannot commit has one alert, and a short failure has none
    interval: 30s
    input_series:
      - {series: 'streamer_failing_seconds{fleet="f",instance="w1"}', values: 0+30x30}
      - {series: 'streamer_healthy{fleet="f",instance="w1"}', values: 1 0x29}
      - {series: 'streamer_ready{fleet="f",instance="w1"}', values: 0x30}
      - {series: 'streamer_failing_seconds{fleet="f",instance="w2"}', values: 0 0 15 45 0x26}
      - {series: 'up{job="streamer",instance="w1"}', values: 1x30}
    alert_rule_test:
      - eval_time: 2m
        alertname: StreamerCannotCommit
        exp_alerts:
          - exp_labels: {fleet: f, instance: w1, severity: critical}
            exp_annotations:
              summary: "w1 has been unable to commit for 2m 0s; its /healthz says why"
              runbook: docs/runbook.md#streamercannotcommit
      - {eval_time: 12m, alertname: StreamerWorkerDown, exp_alerts: []}
      - {eval_time: 12m, alertname: StreamerWorkerNotReady, exp_alerts: []}

  - name: the limit on keys is announced before it is reached
    interval: 30s
    input_series:
      - {series: 'streamer_key_limit_ratio{fleet="f",instance="w1"}', values: 0.7x10 0.85x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: StreamerNearKeyLimit, exp_alerts: []}
      - eval_time: 9m
        alertname: StreamerNearKeyLimit
        exp_alerts:
          - exp_labels: {fleet: f, severity: warning}
            exp_annotations:
              summary: "A partition of f holds 85% of the keys that it may"
              runbook: docs/runbook.md#streamernearkeylimit
