version: "2"

run:
  tests: true
  timeout: 10m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    depguard:
      rules:
        everywhere:
          deny:
            - { pkg: github.com/stretchr/testify, desc: use shoenig/test }
            - { pkg: github.com/hashicorp/nomad, desc: its licence is not open }
        jobspec:
          files: ["**/jobspec/**"]
          deny:
            - { pkg: github.com/reconcile/reconcile/engine, desc: imports run one way }
            - { pkg: github.com/reconcile/reconcile/plugins, desc: imports run one way }
        drivers:
          files: ["**/drivers/**", "**/examples/driver/**", "!$test"]
          deny:
            - { pkg: github.com/reconcile/reconcile/engine, desc: drivers use the SDK only }
            - { pkg: github.com/reconcile/reconcile/jobspec, desc: drivers use the SDK only }
            - { pkg: github.com/reconcile/reconcile/plugins/host, desc: drivers use the SDK only }
    forbidigo:
      forbid:
        - pattern: ^(os\.Exit|log\.Fatal.*|log\.Panic.*|panic)$
          msg: return the error; only main may exit
  exclusions:
    presets: [std-error-handling]
    rules:
      - { path: '(main\.go|_test\.go)$', linters: [forbidigo] }

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]
