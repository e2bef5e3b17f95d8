# For `promtool test rules`. Each case has a series that must fire beside look-alikes that must not.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: not ready
    interval: 1m
    input_series:
      - { series: 'leat_ready{instance="cut-off"}', values: 1 0 0 }
      - { series: 'leat_ready{instance="blip"}', values: 1 1 0 }
    alert_rule_test:
      - alertname: LeatNodeNotReady
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, instance: cut-off }
            exp_annotations: { summary: "cut-off cannot reach its database, or other nodes cannot reach it." }

  - name: refused writes
    interval: 1m
    input_series:
      - { series: 'leat_database_refused_writes_total{instance="full"}', values: 0x7 1+9x2 }
      - { series: 'leat_database_refused_writes_total{instance="freed"}', values: 0 9x9 }
    alert_rule_test:
      - alertname: LeatDatabaseRefusesWrites
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: full }
            exp_annotations: { summary: The database of full is full or read-only. }

  - name: no writer
    interval: 1m
    input_series:
      - { series: 'leat_roles_held{job="headless", instance="a", role="writer"}', values: 1 0 0 }
      - { series: 'leat_roles_held{job="headless", instance="a", role="group"}', values: 5 5 5 }
      - { series: 'leat_roles_held{job="failed-over", instance="a", role="writer"}', values: 1 0 0 }
      - { series: 'leat_roles_held{job="failed-over", instance="b", role="writer"}', values: 0 0 1 }
    alert_rule_test:
      - alertname: LeatNoWriter
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, job: headless }
            exp_annotations: { summary: "No node of headless is the writer, so appends fail." }

  - name: appends failing
    interval: 1m
    input_series:
      - { series: 'leat_append_duration_seconds_count{instance="cut-off", outcome="failed"}', values: 0+9x8 }
      - { series: 'leat_append_duration_seconds_count{instance="blip", outcome="failed"}', values: 0 9x7 }
      - { series: 'leat_append_duration_seconds_count{instance="contended", outcome="refused"}', values: 0+9x8 }
    alert_rule_test:
      - alertname: LeatAppendsFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical, instance: cut-off, outcome: failed }
            exp_annotations: { summary: Appends through cut-off keep failing. }

  - name: stalled
    interval: 1m
    input_series:
      # It moves to another node after eight minutes.
      - { series: 'leat_group_lag_seconds{instance="a", source="s", group="stuck"}', values: 0+60x7 stale }
      - { series: 'leat_group_position{instance="a", source="s", group="stuck"}', values: 9x7 stale }
      - { series: 'leat_group_paused{instance="a", source="s", group="stuck"}', values: 0x7 stale }
      - { series: 'leat_group_lag_seconds{instance="b", source="s", group="stuck"}', values: _x8 480+60x2 }
      - { series: 'leat_group_position{instance="b", source="s", group="stuck"}', values: _x8 9x2 }
      - { series: 'leat_group_paused{instance="b", source="s", group="stuck"}', values: _x8 0x2 }
      - { series: 'leat_group_lag_seconds{source="s", group="catching-up"}', values: 86400x10 }
      - { series: 'leat_group_position{source="s", group="catching-up"}', values: 0+1000x10 }
      - { series: 'leat_group_paused{source="s", group="catching-up"}', values: 0x10 }
      - { series: 'leat_group_lag_seconds{source="s", group="idle"}', values: 0x10 }
      - { series: 'leat_group_position{source="s", group="idle"}', values: 9x10 }
      - { series: 'leat_group_paused{source="s", group="idle"}', values: 0x10 }
      - { series: 'leat_group_lag_seconds{source="s", group="paused"}', values: 0+60x10 }
      - { series: 'leat_group_position{source="s", group="paused"}', values: 9x10 }
      - { series: 'leat_group_paused{source="s", group="paused"}', values: 1x10 }
    alert_rule_test:
      - { alertname: LeatGroupStalled, eval_time: 7m, exp_alerts: [] }
      - alertname: LeatGroupStalled
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, source: s, group: stuck }
            exp_annotations: { summary: Group stuck on s does not get past its oldest event. }

  - name: growing lag
    interval: 1m
    input_series:
      - { series: 'leat_group_lag_events{source="s", group="slow"}', values: 0+500x30 }
      - { series: 'leat_group_lag_seconds{source="s", group="slow"}', values: 0+20x30 }
      - { series: 'leat_group_paused{source="s", group="slow"}', values: 0x30 }
      - { series: 'leat_group_lag_events{source="s", group="draining"}', values: 90000-500x30 }
      - { series: 'leat_group_lag_seconds{source="s", group="draining"}', values: 9000x30 }
      - { series: 'leat_group_paused{source="s", group="draining"}', values: 0x30 }
      - { series: 'leat_group_lag_events{source="s", group="busy"}', values: 2000+10x30 }
      - { series: 'leat_group_lag_seconds{source="s", group="busy"}', values: 1x30 }
      - { series: 'leat_group_paused{source="s", group="busy"}', values: 0x30 }
    alert_rule_test:
      - alertname: LeatGroupLagGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, source: s, group: slow }
            exp_annotations: { summary: Group slow on s is falling behind. }

  - name: parked and failing
    interval: 1m
    input_series:
      - { series: 'leat_group_parked_events{source="s", group="poisoned"}', values: 0 3x6 }
      - { series: 'leat_group_parked_events{source="s", group="replayed"}', values: 0 3 3 0x4 }
      - { series: 'leat_group_failing{source="s", group="damaged"}', values: 0 1x6 }
      - { series: 'leat_group_failing{source="s", group="recovered"}', values: 0 1 1 0x4 }
    alert_rule_test:
      - alertname: LeatGroupHasParkedEvents
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, source: s, group: poisoned }
            exp_annotations: { summary: Group poisoned on s has 3 parked events. }
      - alertname: LeatGroupFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, source: s, group: damaged }
            exp_annotations: { summary: "Group damaged on s cannot load, read or save." }

  - name: without names
    interval: 1m
    input_series:
      - { series: 'leat_group_lag_seconds{id="stuck"}', values: 0+60x10 }
      - { series: 'leat_group_position{id="stuck"}', values: 9x10 }
      - { series: 'leat_group_paused{id="stuck"}', values: 0x10 }
      - { series: 'leat_group_parked_events{id="stuck"}', values: 0x10 }
      # Neither its progress nor its pause may hide the other group's stall.
      - { series: 'leat_group_lag_seconds{id="busy"}', values: 1x10 }
      - { series: 'leat_group_position{id="busy"}', values: 0+1000x10 }
      - { series: 'leat_group_paused{id="busy"}', values: 0x8 1 1 }
      - { series: 'leat_group_parked_events{id="busy"}', values: 2x10 }
    alert_rule_test:
      - alertname: LeatGroupStalled
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, id: stuck }
            exp_annotations: { summary: Group stuck does not get past its oldest event. }
      - alertname: LeatGroupHasParkedEvents
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: warning, id: busy }
            exp_annotations: { summary: Group busy has 2 parked events. }

  - name: refused events from SQL
    interval: 1m
    input_series:
      - { series: 'leat_sql_events_total{instance="a", outcome="accepted"}', values: 0 5 9 9 }
      - { series: 'leat_sql_events_total{instance="a", outcome="refused"}', values: 0 0 0 1 }
    alert_rule_test:
      - { alertname: LeatSqlEventsRefused, eval_time: 2m, exp_alerts: [] }
      - alertname: LeatSqlEventsRefused
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Events from leat.append could not enter their streams, and are in $leat-refused."

  - name: script errors
    interval: 1m
    input_series:
      - { series: 'leat_index_script_errors_total{instance="a", index="fragile"}', values: 0 0 2 2 }
      # Old errors, which a new owner reports from its first scrape on.
      - { series: 'leat_index_script_errors_total{instance="a", index="moved"}', values: 7 7 stale }
      - { series: 'leat_index_script_errors_total{instance="b", index="moved"}', values: _ _ 7 7 }
    alert_rule_test:
      - alertname: LeatIndexScriptErrors
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, index: fragile }
            exp_annotations: { summary: "A script of index fragile fails, so events or their fields are missing from it." }

  - name: a halted index
    interval: 1m
    input_series:
      - { series: 'leat_index_halted{instance="a", index="stuck"}', values: 0 1 1 0 }
      - { series: 'leat_index_halted{instance="b", index="stuck"}', values: 0 1 1 0 }
    alert_rule_test:
      - alertname: LeatIndexHalted
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, index: stuck }
            exp_annotations: { summary: "Index stuck is halted until an operator skips an event." }
      - alertname: LeatIndexHalted
        eval_time: 3m
        exp_alerts: []

  - name: projections that are faulted or behind
    interval: 1m
    input_series:
      - { series: 'leat_projection_faulted{instance="a", projection="broken"}', values: 1x20 }
      - { series: 'leat_projection_lag_seconds{instance="a", projection="broken"}', values: 400x20 }
      - { series: 'leat_projection_faulted{instance="a", projection="slow"}', values: 0x20 }
      - { series: 'leat_projection_lag_seconds{instance="a", projection="slow"}', values: 400x20 }
    alert_rule_test:
      - alertname: LeatProjectionFaulted
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, projection: broken }
            exp_annotations:
              summary: "Projection broken is faulted until an operator enables, updates or resets it."
      - { alertname: LeatProjectionBehind, eval_time: 9m, exp_alerts: [] }
      - alertname: LeatProjectionBehind
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, projection: slow }
            exp_annotations: { summary: "Projection slow is more than five minutes behind." }
