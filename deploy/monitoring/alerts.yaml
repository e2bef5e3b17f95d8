# Prometheus rules. docs/operations.md says what to do about each alert.
#
# They take one `job` in one `namespace` for the nodes of one database. A group's series come from one node, and an
# index's from all, so the rules drop `instance`, and an alert survives a move to another node.
#
# A scrape that may not see a name gets the label `id` in its place, and the alert then gives that.
groups:
  - name: leat
    rules:
      - alert: LeatNodeNotReady
        expr: leat_ready == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot reach its database, or other nodes cannot reach it."

      - alert: LeatDatabaseRefusesWrites
        expr: increase(leat_database_refused_writes_total[5m]) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The database of {{ $labels.instance }} is full or read-only."

      - alert: LeatNoWriter
        expr: sum by (namespace, job) (leat_roles_held{role="writer"}) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "No node of {{ $labels.job }} is the writer, so appends fail."

      - alert: LeatAppendsFailing
        expr: rate(leat_append_duration_seconds_count{outcome="failed"}[2m]) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Appends through {{ $labels.instance }} keep failing."

      - alert: LeatGroupStalled
        expr: |
          max by (namespace, job, source, group, id) (leat_group_lag_seconds) > 300
          and max by (namespace, job, source, group, id) (leat_group_position)
            == max by (namespace, job, source, group, id) (leat_group_position offset 5m)
          and max by (namespace, job, source, group, id) (leat_group_paused) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Group {{ or $labels.group $labels.id }}{{ with $labels.source }} on {{ . }}{{ end }} does not get past its oldest event."

      - alert: LeatGroupLagGrowing
        expr: |
          max by (namespace, job, source, group, id) (leat_group_lag_events) > 1000
          and max by (namespace, job, source, group, id) (leat_group_lag_events)
            > max by (namespace, job, source, group, id) (leat_group_lag_events offset 10m)
          and max by (namespace, job, source, group, id) (leat_group_lag_seconds) > 60
          and max by (namespace, job, source, group, id) (leat_group_paused) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Group {{ or $labels.group $labels.id }}{{ with $labels.source }} on {{ . }}{{ end }} is falling behind."

      - alert: LeatGroupHasParkedEvents
        expr: max by (namespace, job, source, group, id) (leat_group_parked_events) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Group {{ or $labels.group $labels.id }}{{ with $labels.source }} on {{ . }}{{ end }} has {{ $value }} parked events."

      - alert: LeatGroupFailing
        expr: max by (namespace, job, source, group, id) (leat_group_failing) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Group {{ or $labels.group $labels.id }}{{ with $labels.source }} on {{ . }}{{ end }} cannot load, read or save."

      - alert: LeatSqlEventsRefused
        expr: sum by (namespace, job) (increase(leat_sql_events_total{outcome="refused"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Events from leat.append could not enter their streams, and are in $leat-refused."

      - alert: LeatIndexScriptErrors
        expr: max by (namespace, job, index, id) (increase(leat_index_script_errors_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "A script of index {{ or $labels.index $labels.id }} fails, so events or their fields are missing from it."

      - alert: LeatIndexHalted
        expr: max by (namespace, job, index, id) (leat_index_halted) == 1
        labels:
          severity: critical
        annotations:
          summary: "Index {{ or $labels.index $labels.id }} is halted until an operator skips an event."

      - alert: LeatProjectionFaulted
        expr: max by (namespace, job, projection, id) (leat_projection_faulted) == 1
        labels:
          severity: critical
        annotations:
          summary: "Projection {{ or $labels.projection $labels.id }} is faulted until an operator enables, updates or resets it."

      - alert: LeatProjectionBehind
        expr: |
          max by (namespace, job, projection, id) (leat_projection_lag_seconds) > 300
          unless max by (namespace, job, projection, id) (leat_projection_faulted) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Projection {{ or $labels.projection $labels.id }} is more than five minutes behind."
