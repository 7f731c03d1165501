version: "2"
run:
  timeout: 15m
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - exhaustive
    - gocritic
    - misspell
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usetesting
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    exhaustive:
      # A default does not count, so a new constant fails every switch that has not considered it.
      # That holds for the open sets of package structs too: only hosts meet values that they do not know.
      default-signifies-exhaustive: false
      # No switch treats each of these in its own way: the reasons for a refusal, and the enums of dependencies.
      ignore-types: '/structs\.Reason$|^(reflect|syscall|time|go/|io/|log/|net/|crypto/|google\.golang\.org/|golang\.org/|github\.com/(hashicorp|container-storage-interface)/)'
    nolintlint:
      require-explanation: true
      require-specific: true
    testifylint:
      disable:
        - require-error
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
