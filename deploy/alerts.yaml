# Prometheus rules. Scrape /metrics on each replica's control listener, as the job `tillkeeper`.
groups:
  - name: tillkeeper
    rules:
      - alert: TillkeeperDown
        expr: up{job="tillkeeper"} == 0 or absent(up{job="tillkeeper"})
        for: 2m
        labels: { severity: page }
        annotations:
          summary: A replica does not answer. Calls to it send nothing.
          runbook: docs/runbook.md#the-store-is-down
      - alert: TillkeeperStoreDown
        expr: tillkeeper_store_up == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: The store cannot be read or written, so every write gets 503.
          runbook: docs/runbook.md#the-store-is-down
      - alert: TillkeeperDiskFull
        expr: increase(tillkeeper_store_failures_total{cause="disk_full"}[5m]) > 0
        labels: { severity: page }
        annotations:
          summary: The store's disk is full, so every write gets 503.
          runbook: docs/runbook.md#the-disk-is-full
      - alert: TillkeeperDiskLow
        expr: tillkeeper_store_free_bytes < 256 * 1024 * 1024 or predict_linear(tillkeeper_store_free_bytes[6h], 86400) < 0
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: The store's disk is nearly full, or will be full within a day.
          runbook: docs/runbook.md#the-disk-is-full
      - alert: TillkeeperUpstreamPaused
        expr: max by (upstream) (avg_over_time(tillkeeper_upstream_paused[5m])) > 0.5
        labels: { severity: page }
        annotations:
          summary: Writes to {{ $labels.upstream }} get 503, because it keeps failing or has asked for a pause.
          runbook: docs/runbook.md#an-upstream-is-paused
      - alert: TillkeeperUpstreamThrottles
        expr: sum by (upstream) (increase(tillkeeper_upstream_throttled_total[15m])) > 10
        labels: { severity: ticket }
        annotations:
          summary: The provider behind {{ $labels.upstream }} keeps asking for fewer requests. Set or lower its `rate`.
          runbook: docs/runbook.md#an-upstream-is-paused
      - alert: TillkeeperReplicaStalled
        expr: max(tillkeeper_replicas_stalled) > 0 or sum(increase(tillkeeper_replicas_cut_off_total[15m])) > 0
        for: 1m
        labels: { severity: ticket }
        annotations:
          summary: A replica has stalled. The others go on without it.
          runbook: docs/runbook.md#a-replica-has-stalled
      - alert: TillkeeperBudgetHeld
        expr: max by (currency) (tillkeeper_unknown_minor) > 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: Unknown outcomes hold {{ $value }} minor units of {{ $labels.currency }} in limits, so good calls may be refused.
          runbook: docs/runbook.md#an-unknown-outcome
      - alert: TillkeeperLogLinesDropped
        expr: increase(tillkeeper_log_lines_dropped_total[15m]) > 0
        labels: { severity: ticket }
        annotations:
          summary: Whatever reads standard error is too slow, so lines are dropped. The audit log loses nothing.
      - alert: TillkeeperPaidAfterFailed
        expr: increase(tillkeeper_records_total{event="call.alarm"}[15m]) > 0
        labels: { severity: page }
        annotations:
          summary: The provider paid a call that a person had marked as failed.
          runbook: docs/runbook.md#an-unknown-outcome
      - alert: TillkeeperOutcomeUnknown
        expr: max(tillkeeper_calls_unknown) > 0
        for: 10m
        labels: { severity: page }
        annotations:
          summary: A call may or may not have been paid, and resends have not settled it.
          runbook: docs/runbook.md#an-unknown-outcome
      - alert: TillkeeperReconcileDiffers
        expr: tillkeeper_reconcile_findings != 0
        labels: { severity: ticket }
        annotations:
          summary: The refunds of {{ $labels.upstream }} differ from ours, or could not be listed.
          runbook: docs/runbook.md#reconcile-has-findings
      - alert: TillkeeperReloadRefused
        expr: tillkeeper_reload_failed == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: The changed files are refused, and the last good ones are in force.
          runbook: docs/runbook.md#a-refused-reload
      - alert: TillkeeperFrozen
        expr: max(tillkeeper_freezes) > 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: Writes have been frozen for an hour.
          runbook: docs/runbook.md#freezing
      - alert: TillkeeperNotificationsFail
        expr: increase(tillkeeper_notifications_total{result="failed"}[15m]) > 5
        labels: { severity: ticket }
        annotations:
          summary: Approvers may not be hearing of holds. GET /v1/notifications says why.
      - alert: TillkeeperSlowStore
        expr: histogram_quantile(0.99, rate(tillkeeper_commit_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Commits are slow, and every write waits for two.
          runbook: docs/runbook.md#the-store-is-down
      - alert: TillkeeperCertificateExpires
        expr: (tillkeeper_certificate_expiry_seconds > 0) - time() < 14 * 86400
        labels: { severity: ticket }
        annotations:
          summary: The listeners' certificate expires within two weeks.
          runbook: docs/runbook.md#rotation
