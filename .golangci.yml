version: "2"

run:
  tests: true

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
        # A folder of engine/internal imports only those below it. Each rule names a
        # folder, and all that lie below it and so may not import it.
        below-sim:
          files: ["**/engine/internal/{daemon,admin,inspect,control,graph,kinds,task,sources,trust,resource,templating,state,files,loop}/**", "**/engine/*.go", "!$test"]
          deny: [{ pkg: github.com/reconcile/reconcile/engine/internal/sim, desc: imports run one way }]
        below-daemon:
          files: ["**/engine/internal/{admin,inspect,control,graph,kinds,task,sources,trust,resource,templating,state,files,loop}/**", "!$test"]
          deny: [{ pkg: github.com/reconcile/reconcile/engine/internal/daemon, desc: imports run one way }]
        below-admin:
          files: ["**/engine/internal/{inspect,control,graph,kinds,task,sources,trust,resource,templating,state,files,loop}/**", "!$test"]
          deny: [{ pkg: github.com/reconcile/reconcile/engine/internal/admin, desc: imports run one way }]
        below-inspect:
          files: ["**/engine/internal/{control,graph,kinds,task,sources,trust,resource,templating,state,files,loop}/**", "!$test"]
          deny: [{ pkg: github.com/reconcile/reconcile/engine/internal/inspect, desc: imports run one way }]
        below-control:
          files: ["**/engine/internal/{graph,kinds,task,sources,trust,resource,templating,state,files,loop}/**", "!$test"]
          deny: [{ pkg: github.com/reconcile/reconcile/engine/internal/control, desc: imports run one way }]
        below-graph:
          files: ["**/engine/internal/{kinds,task,sources,trust,resource,templating,state,files,loop}/**", "!$test"]
          deny: [{ pkg: github.com/reconcile/reconcile/engine/internal/graph, desc: imports run one way }]
        below-kinds:
          files: ["**/engine/internal/{task,sources,trust,resource,templating,state,files,loop}/**", "!$test"]
          deny: [{ pkg: github.com/reconcile/reconcile/engine/internal/kinds, desc: imports run one way }]
        below-task:
          files: ["**/engine/internal/{sources,trust,resource,templating,state,files,loop}/**", "!$test"]
          deny: [{ pkg: github.com/reconcile/reconcile/engine/internal/task, desc: imports run one way }]
        below-sources:
          files: ["**/engine/internal/{trust,resource,templating,state,files,loop}/**", "!$test"]
          deny: [{ pkg: github.com/reconcile/reconcile/engine/internal/sources, desc: imports run one way }]
        below-trust:
          files: ["**/engine/internal/{resource,templating,state,files,loop}/**", "!$test"]
          deny: [{ pkg: github.com/reconcile/reconcile/engine/internal/trust, desc: imports run one way }]
        below-resource:
          files: ["**/engine/internal/{templating,state,files,loop}/**", "!$test"]
          deny: [{ pkg: github.com/reconcile/reconcile/engine/internal/resource, desc: imports run one way }]
        below-templating:
          files: ["**/engine/internal/{state,files,loop}/**", "!$test"]
          deny: [{ pkg: github.com/reconcile/reconcile/engine/internal/templating, desc: imports run one way }]
        below-state:
          files: ["**/engine/internal/{files,loop}/**", "!$test"]
          deny: [{ pkg: github.com/reconcile/reconcile/engine/internal/state, desc: imports run one way }]
        below-files:
          files: ["**/engine/internal/loop/**", "!$test"]
          deny: [{ pkg: github.com/reconcile/reconcile/engine/internal/files, desc: imports run one way }]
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
