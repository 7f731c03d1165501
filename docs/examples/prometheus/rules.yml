# Alerts for volclaim. They work on the admin handler's /metrics, which every server
# serves from its own state. docs/operating.md says what to do about each.
#
# Scrape all servers of one cluster under one job name that begins with "volclaim".
groups:
  - name: volclaim
    rules:
      # A server that is cut off goes on reporting what it last knew, so it is left out.
      - alert: VolclaimClaimStuck
        expr: max by (job) (volclaim_oldest_blocked_claim_seconds unless on (job, instance) volclaim_cut_off == 1) > 600
        labels: { severity: page }
        annotations:
          summary: A claim has been blocked for more than 10 minutes.
          description: Run "volclaim status" to see why, and the remedy.

      # These obstacles do not end by themselves, so there is no use in waiting as long.
      - alert: VolclaimNeedsOperator
        expr: >-
          max by (job, obstacle) (
            volclaim_blocked_claims{obstacle=~"node-down|machine-replaced|stray-attachment|plugin-unhealthy|controller-unhealthy|call-failing"}
            unless on (job, instance) volclaim_cut_off == 1
          ) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value }} claims wait for {{ $labels.obstacle }}."

      - alert: VolclaimProvisioningStuck
        expr: max by (job) (volclaim_oldest_operation_seconds unless on (job, instance) volclaim_cut_off == 1) > 3600
        labels: { severity: ticket }
        annotations:
          summary: A volume or a snapshot has waited an hour to be created, expanded or deleted.

      - alert: VolclaimDrift
        expr: max by (job, kind) (volclaim_findings unless on (job, instance) volclaim_cut_off == 1) > 0
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: "Storage differs from the records: {{ $labels.kind }}."

      - alert: VolclaimLeftInMaintenance
        expr: max by (job) (volclaim_maintenance) == 1
        for: 1h
        labels: { severity: page }
        annotations:
          summary: The cluster has been in maintenance for an hour, so nothing is mounted or released.

      - alert: VolclaimServerCutOff
        expr: volclaim_cut_off == 1 or up{job=~"volclaim.*"} == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "Server {{ $labels.instance }} is down, or does not reach a leader."
