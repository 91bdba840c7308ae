version: "2"
run:
  timeout: 20m
  allow-parallel-runners: true
linters:
  default: standard
  enable: [errorlint, forbidigo, misspell, nolintlint, revive, unconvert, wastedassign]
  settings:
    forbidigo:
      forbid:
        - pattern: ^synctest\.Test$
          msg: use bubble.Test, or the race detector can crash
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: indent-error-flow
        - name: superfluous-else
        - name: error-naming
        - name: receiver-naming
  exclusions:
    presets: [std-error-handling]
    rules:
      # Control planes still send fields that Envoy's API marks deprecated, so Hearth reads them.
      - linters: [staticcheck]
        text: "SA1019: .*Marked as deprecated in .*\\.proto"
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
