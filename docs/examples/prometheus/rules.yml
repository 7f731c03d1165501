# Alerts for volclaim. They work on the admin handler's /metrics, which every server
# serves from its own state. docs/operating.md has the remedies.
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
            volclaim_blocked_claims{obstacle!~"claim|leftover|settling|call-pending|provisioning|maintenance"}
            unless on (job, instance) volclaim_cut_off == 1
          ) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $value }} claims wait for {{ $labels.obstacle }}."
          description: Run "volclaim status" to see the remedy.

      - alert: VolclaimNodeDownWithVolumes
        expr: max by (job) (volclaim_attention{kind="node-down"} unless on (job, instance) volclaim_cut_off == 1) > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $value }} nodes are down with volumes mounted."
          description: Bring each back. Or, once you know that it is off, run "volclaim node fence".

      - alert: VolclaimPluginUnhealthy
        expr: max by (job, kind) (volclaim_attention{kind=~".*-unhealthy"} unless on (job, instance) volclaim_cut_off == 1) > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "A plugin takes no calls: {{ $labels.kind }}."
          description: Run "volclaim status" to see where, and restart it.

      - alert: VolclaimCleanupFailing
        expr: max by (job) (volclaim_attention{kind="cleanup-failing"} unless on (job, instance) volclaim_cut_off == 1) > 0
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: A node that has returned cannot undo its old mounts.

      - alert: VolclaimCertificateExpires
        expr: volclaim_attention{kind="expiring-certificate"} > 0 or max by (job) (volclaim_findings{kind="expiring-certificate"}) > 0
        labels: { severity: ticket }
        annotations:
          summary: The certificate of a server or a node has to be renewed.
          description: Run "volclaim cert renew", and copy each file to its machine.

      - alert: VolclaimProvisioningStuck
        expr: max by (job) (volclaim_stuck_operations unless on (job, instance) volclaim_cut_off == 1) > 0
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: A volume or a snapshot cannot be created, expanded or deleted.
          description: Run "volclaim status" to see why, and the remedy.

      - alert: VolclaimDrift
        expr: max by (job, kind) (volclaim_findings{kind!="expiring-certificate"} unless on (job, instance) volclaim_cut_off == 1) > 0
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: "A finding stands: {{ $labels.kind }}."
          description: Run "volclaim drift".

      # Only the 100 fullest volumes have this series. volclaim_nearly_full_volumes counts all.
      - alert: VolclaimVolumeNearlyFull
        expr: max by (job, namespace, volume) (volclaim_volume_used_ratio) >= 0.9
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "Volume {{ $labels.namespace }}/{{ $labels.volume }} is {{ $value | humanizePercentage }} full."
          description: Free some room, or run "volclaim volume expand".

      - alert: VolclaimLeftInMaintenance
        expr: max by (job) (volclaim_maintenance) == 1
        for: 1h
        labels: { severity: page }
        annotations:
          summary: The cluster has been in maintenance for an hour, so no new mount or release begins.
          description: Finish the work, and run "volclaim maintenance end".

      - alert: VolclaimServerCutOff
        expr: volclaim_cut_off == 1 or up{job=~"volclaim.*"} == 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "Server {{ $labels.instance }} is down, or does not reach a leader."
          description: Run "volclaim cluster members" against another server.
