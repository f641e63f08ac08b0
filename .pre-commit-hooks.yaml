- id: reconcile-validate
  name: reconcile validate
  description: Check job files, their templates and their driver options, offline.
  entry: reconcile validate --only-jobs
  language: golang
  files: '(?i)\.(hcl|nomad|job|nomad\.json|hcl\.json)$'
  # One call sees all of the files, as jobs share their signers.
  require_serial: true

- id: reconcile-fmt
  name: reconcile fmt
  description: Lay job files out in HCL's canonical way.
  entry: reconcile fmt --only-jobs
  language: golang
  files: '(?i)\.(hcl|nomad|job|nomad\.json|hcl\.json)$'
