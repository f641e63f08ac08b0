# Prometheus alert rules for a scrape job named "reconcile".
groups:
  - name: reconcile
    rules:
      - alert: ReconcileDown
        expr: up{job="reconcile"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer. Its tasks may run on, but nothing is renewed."

      # Renewal comes with a fifth of the life left at the latest, so this fits any ttl.
      - alert: ReconcileRenewalOverdue
        expr: |
          (reconcile_expiry_timestamp_seconds{kind=~"certificate|identity"} - time())
            / (reconcile_expiry_timestamp_seconds - reconcile_issued_timestamp_seconds) < 0.15
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.address }} has {{ $value | humanizePercentage }} of its life left."

      # A CA of your own has to be replaced by you.
      - alert: ReconcileSignerRunningOut
        expr: |
          (reconcile_expiry_timestamp_seconds{kind=~"signer|issuer"} - time())
            / (reconcile_expiry_timestamp_seconds - reconcile_issued_timestamp_seconds) < 0.04
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.address }} has {{ $value | humanizePercentage }} of its life left."

      # A full or read-only disk is among these, as data_dir, and a refused edit, as job_files.
      - alert: ReconcileResourceTroubled
        expr: reconcile_resource_troubled == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.address }} is stale or failing. `reconcile status` says why."

      # Set "for" above your longest splay and rolling restart.
      - alert: ReconcileActionOwed
        expr: reconcile_task_actions_owed > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.address }} has not been given a change."

      - alert: ReconcileTaskCrashing
        expr: increase(reconcile_events_total{type="exited"}[10m]) > 10
        labels: { severity: warning }
        annotations:
          summary: "Tasks on {{ $labels.instance }} keep exiting."

      # A refused reload, a damaged record and a disk that takes no events are among these.
      - alert: ReconcileEngineComplains
        expr: |
          increase(reconcile_failures_total{kind="engine"}[15m]) > 0
            or increase(reconcile_events_total{type="warning"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "See `reconcile events` on {{ $labels.instance }}."
