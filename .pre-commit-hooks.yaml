- id: reconcile-validate
  name: reconcile validate
  description: Check job files, their templates and their driver options, offline.
  entry: reconcile validate
  language: golang
  files: '\.(nomad|nomad\.hcl|job)$|(^|/)job\.hcl$'
  # One call sees all of the files, as jobs share their signers.
  require_serial: true

- id: reconcile-fmt
  name: reconcile fmt
  description: Lay job files out in HCL's canonical way.
  entry: reconcile fmt
  language: golang
  files: '\.(nomad|nomad\.hcl|job)$|(^|/)job\.hcl$'
