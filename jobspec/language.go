package jobspec

import (
	"strings"
	"sync"
)

// grammar is the whole job language: for each kind of block, its arguments and
// the blocks inside it.
//
// An argument is NAME:TYPE, with a type from types.go or a list of choices;
// plain NAME is text. A block is NAME, or NAME=KIND where the two differ, and
// ends in * if it may repeat. Either can start with a mark:
//
//	"+"  required
//	"~"  has no effect on one host, and goes in the file's note
//	"!"  would change what the task does, so the job is not run
//
// Everything inside a block that is marked ~ or ! is checked and nothing more.
var grammar = map[string]rule{
	"job": {
		label:  labelRequired,
		args:   "id:fixed name:fixed namespace:fixed type:service|batch|system|sysbatch ~all_at_once:bool ~datacenters:texts ~node_pool ~priority:number region",
		blocks: "group* task* signer* meta=strings update vault ~affinity* ~constraint* ~migrate ~multiregion ~reschedule ~spread* ~ui !parameterized !periodic !secret*",
	},
	"group": {
		label:  labelRequired,
		args:   "count:number shutdown_delay:duration ~max_client_disconnect:duration ~prevent_reschedule_on_lost:bool ~stop_after_client_disconnect:duration !max_run_duration:duration",
		blocks: "task* meta=strings network* restart service* update vault ~affinity* ~constraint* ~consul ~disconnect ~ephemeral_disk ~migrate ~reschedule ~scaling ~spread* !secret* !volume*",
	},
	"task": {
		label: labelRequired,
		args:  "+driver:name user leader:bool kill_signal:signal kill_timeout:duration shutdown_delay:duration input_timeout:duration depends_on:names !kind",
		blocks: "config=anything env=strings meta=strings lifecycle logs restart service* resources vault identity* certificate* ca_bundle* template* registry_auth* " +
			"~action* ~affinity* ~constraint* ~consul ~scaling* !artifact* !csi_plugin !dispatch_payload !schedule !secret* !volume_mount*",
	},
	"lifecycle": {args: "hook:prestart|poststart|poststop sidecar:bool"},
	"logs":      {args: "disabled:bool enabled:bool max_file_size:number max_files:number"},
	"restart":   {args: "attempts:number delay:duration interval:duration mode:fail|delay ~render_templates:bool"},
	"update": {args: "max_parallel:number min_healthy_time:duration healthy_deadline:duration health_check:checks|task_states|manual " +
		"~auto_promote:bool ~auto_revert:bool ~canary:number ~progress_deadline:duration ~stagger:duration"},
	"resources": {
		args:   "~cores:number ~cpu:number ~disk:number ~iops:number ~memory:number ~memory_max:number ~secrets:number",
		blocks: "network* ~numa !device*",
	},
	"network": {args: "mode:fixed ~cidr ~device ~ip ~mbits:number !hostname", blocks: "port* reserved_ports=port* !cni !dns"},
	"port":    {label: labelRequired, args: "static:number to:number ~host_network ~ignore_collision:bool"},

	// What a task depends on.
	"signer": {label: labelRequired, args: "ttl:duration renew_after:duration cert_file:name key_file:name " + keyTypeArg},
	"identity": {
		label:  labelOptional,
		args:   "name:name aud:texts ttl:duration algorithm:ES256|RS256 env:bool file:bool filepath ~service_name !extra_claims:texts " + changeArgs,
		blocks: changeBlocks,
	},
	"certificate": {
		label:  labelRequired,
		args:   "signer:name trust:names common_name dns_names:texts ip_addresses:texts uris:texts names_file usages:names ttl:duration renew_after:duration " + keyTypeArg + changeArgs,
		blocks: "pkcs12 " + changeBlocks,
	},
	"pkcs12":    {args: "password"},
	"ca_bundle": {label: labelRequired, args: "signers:names files:texts destination " + changeArgs, blocks: changeBlocks},
	"template": {
		args: "+destination source data env:bool once:bool perms:name uid:number gid:number left_delimiter:name right_delimiter:name " +
			"error_on_missing_key:bool ~vault_grace:duration " + changeArgs,
		blocks: "wait verify " + changeBlocks,
	},
	"wait":          {args: "min:duration max:duration"},
	"verify":        {args: "+command args:texts timeout:duration"},
	"registry_auth": {label: labelRequired, args: "+registries:texts username identity:name token_file " + changeArgs, blocks: "vault_secret " + changeBlocks},
	"vault_secret":  {args: "+path +field"},
	"vault": {
		args:   "role namespace auth_path env:bool disable_file:bool ~cluster:fixed ~policies:texts ~allow_token_expiration:bool " + changeArgs,
		blocks: changeBlocks,
	},
	"change_mode":   {args: "mode:noop|restart|signal|script signal:signal command args:texts timeout:duration fail_on_error:bool splay:duration"},
	"change_script": {args: "+command args:texts timeout:duration fail_on_error:bool !run_on_first_render:bool"},

	// Services.
	"service": {
		args:   "name port address tags:texts task:fixed ~address_mode ~canary_tags:texts ~cluster ~enable_tag_override:bool ~kind ~on_update ~provider",
		blocks: "check* check_restart ~canary_meta=strings ~identity ~meta=strings ~tagged_addresses=strings ~weights !connect",
	},
	"check": {
		args: "+type:http|tcp|script|grpc name port task:fixed interval:duration timeout:duration success_before_passing:number failures_before_critical:number " +
			"protocol:fixed method path body tls_server_name tls_skip_verify:bool command args:texts " +
			"~address_mode ~advertise ~expose:bool ~failures_before_warning:number ~grpc_service ~grpc_use_tls:bool ~initial_status ~notes ~on_update",
		blocks: "check_restart header=lists*",
	},
	"check_restart": {args: "limit:number grace:duration ignore_warnings:bool"},
	"weights":       {args: "passing:number warning:number"},

	// Blocks whose arguments the user names.
	"strings":  {free: typeText},
	"lists":    {free: typeTexts},
	"anything": {free: typeAny},

	// Placement and sizing.
	"constraint":     {args: "attribute operator value distinct_hosts distinct_property is_set is_not_set " + operatorArgs},
	"affinity":       {args: "attribute operator value weight:number " + operatorArgs},
	"spread":         {args: "attribute weight:number", blocks: "target*"},
	"target":         {label: labelRequired, args: "percent:number"},
	"migrate":        {args: "health_check healthy_deadline:duration max_parallel:number min_healthy_time:duration"},
	"reschedule":     {args: "attempts:number delay:duration delay_function interval:duration max_delay:duration unlimited:bool"},
	"disconnect":     {args: "lost_after:duration reconcile replace:bool stop_on_client_after:duration"},
	"ephemeral_disk": {args: "migrate:bool size:number sticky:bool"},
	"scaling":        {label: labelOptional, args: "enabled:bool max:number min:number type", blocks: "policy=anything"},
	"consul":         {args: "cluster namespace partition"},
	"multiregion":    {blocks: "region* strategy"},
	"region":         {label: labelRequired, args: "count:number datacenters:texts node_pool", blocks: "meta=strings"},
	"strategy":       {args: "max_parallel:number on_failure"},
	"numa":           {args: "affinity devices:texts"},
	"ui":             {args: "description", blocks: "link*"},
	"link":           {args: "label url"},
	"action":         {label: labelRequired, args: "args:texts command"},

	// What only Nomad can do.
	"periodic":         {args: "cron crons:texts enabled:bool prohibit_overlap:bool time_zone"},
	"parameterized":    {args: "meta_optional:texts meta_required:texts payload"},
	"dispatch_payload": {args: "file"},
	"schedule":         {blocks: "cron"},
	"cron":             {args: "end start timezone"},
	"artifact":         {args: "chown:bool destination insecure:bool mode source", blocks: "headers=strings options=strings"},
	"secret":           {label: labelRequired, args: "path provider", blocks: "config=anything env=strings"},
	"device":           {label: labelRequired, args: "count:number", blocks: "affinity* constraint*"},
	"dns":              {args: "options:texts searches:texts servers:texts"},
	"cni":              {blocks: "args=strings"},
	"csi_plugin":       {args: "health_timeout:duration id mount_dir stage_publish_base_dir type"},
	"volume":           {label: labelRequired, args: "access_mode attachment_mode per_alloc:bool read_only:bool source sticky:bool type", blocks: "mount_options"},
	"mount_options":    {args: "fs_type mount_flags:texts"},
	"volume_mount":     {args: "destination propagation_mode read_only:bool selinux_label volume"},

	// Consul's service mesh.
	"connect":         {args: "native:bool", blocks: "gateway sidecar_service sidecar_task"},
	"sidecar_service": {args: "disable_default_tcp_check:bool port tags:texts", blocks: "meta=strings proxy"},
	"sidecar_task": {
		args:   "driver kill_signal kill_timeout:duration name shutdown_delay:duration user",
		blocks: "config=anything env=strings identity* logs meta=strings resources volume_mount*",
	},
	"proxy":  {args: "local_service_address local_service_port:number", blocks: "config=anything expose transparent_proxy upstreams*"},
	"expose": {blocks: "path*"},
	"path":   {args: "listener_port local_path_port:number path protocol"},
	"upstreams": {
		args: "datacenter destination_name destination_namespace destination_partition destination_peer destination_type " +
			"local_bind_address local_bind_port:number local_bind_socket_mode local_bind_socket_path",
		blocks: "config=anything mesh_gateway",
	},
	"mesh_gateway":      {args: "mode"},
	"transparent_proxy": {args: "exclude_inbound_ports:texts exclude_outbound_cidrs:texts exclude_outbound_ports:numbers exclude_uids:texts no_dns:bool outbound_port:number uid"},
	"gateway":           {blocks: "ingress mesh proxy=gateway_proxy terminating"},
	"gateway_proxy": {
		args:   "connect_timeout:duration envoy_dns_discovery_type envoy_gateway_bind_tagged_addresses:bool envoy_gateway_no_default_bind:bool",
		blocks: "config=anything envoy_gateway_bind_addresses*",
	},
	"envoy_gateway_bind_addresses": {label: labelRequired, args: "address port:number"},

	"mesh":     {},
	"ingress":  {blocks: "listener* tls"},
	"tls":      {args: "cipher_suites:texts enabled:bool tls_max_version tls_min_version", blocks: "sds"},
	"sds":      {args: "cert_resource cluster_name"},
	"listener": {args: "port:number protocol", blocks: "service=ingress_service*"},
	"ingress_service": {
		args:   "hosts:texts max_concurrent_requests:number max_connections:number max_pending_requests:number name",
		blocks: "request_headers=header_edits response_headers=header_edits tls",
	},
	"header_edits":   {args: "remove:texts", blocks: "add=strings set=strings"},
	"terminating":    {blocks: "service=linked_service*"},
	"linked_service": {args: "ca_file cert_file key_file name sni"},
}

const (
	changeArgs   = "change_mode:noop|restart|signal|script change_signal:signal splay:duration"
	changeBlocks = "change_mode change_script"
	keyTypeArg   = "key_type:ecdsa-p256|ecdsa-p384|ed25519|rsa-2048|rsa-4096 "
	operatorArgs = "regexp semver set_contains set_contains_all set_contains_any version"
)

type rule struct {
	label        labelUse
	args, blocks string
	free         valueType
}

type labelUse int

const (
	labelNone labelUse = iota
	labelOptional
	labelRequired
)

// mark is the sign before a name in the grammar.
type mark byte

const (
	markRequired mark = '+'
	markNoted    mark = '~'
	markRefused  mark = '!'
)

// kind is a rule, ready for use.
type kind struct {
	label    labelUse
	free     valueType
	args     map[string]argument
	blocks   map[string]child
	required []string
}

type argument struct {
	mark mark
	typ  valueType
}

type child struct {
	mark    mark
	kind    *kind
	repeats bool
}

var kinds = sync.OnceValue(func() map[string]*kind {
	all := make(map[string]*kind, len(grammar))
	for name, r := range grammar {
		all[name] = &kind{label: r.label, free: r.free, args: map[string]argument{}, blocks: map[string]child{}}
	}
	for name, r := range grammar {
		k := all[name]
		for word := range strings.FieldsSeq(r.args) {
			m, name, typ := splitEntry(word, ":", string(typeText))
			k.args[name] = argument{m, valueType(typ)}
			if m == markRequired {
				k.required = append(k.required, name)
			}
		}
		for word := range strings.FieldsSeq(r.blocks) {
			word, repeats := strings.CutSuffix(word, "*")
			m, name, of := splitEntry(word, "=", strings.TrimLeft(word, "~!"))
			k.blocks[name] = child{m, all[of], repeats}
		}
	}
	return all
})

func splitEntry(word, separator, fallback string) (m mark, name, rest string) {
	if first := mark(word[0]); first == markRequired || first == markNoted || first == markRefused {
		m, word = first, word[1:]
	}
	name, rest, ok := strings.Cut(word, separator)
	if !ok {
		rest = fallback
	}
	return m, name, rest
}

// names yields the names of the kind's arguments and blocks.
func (k *kind) names(yield func(string) bool) {
	for name := range k.args {
		if !yield(name) {
			return
		}
	}
	for name := range k.blocks {
		if !yield(name) {
			return
		}
	}
}
