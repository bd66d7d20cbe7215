self-hosted-runner:
  labels: [gpu]

paths:
  workflows/*.yml:
    ignore:
      # Actions has had `concurrency.queue` since May 2026; actionlint 1.7.12 does not know it.
      - unexpected key "queue" for "concurrency" section
