package jobspec

// The blocks here are Nomad's, and nothing decodes them. Their schemas let validate find
// a slip in one. Whether one is noted or refused is marked where its parent lists it.

const operatorArgs = "regexp semver set_contains set_contains_all set_contains_any version"

// Placement and sizing.
var (
	constraintSchema    = &blockSchema{args: "attribute operator value distinct_hosts distinct_property is_set is_not_set " + operatorArgs}
	affinitySchema      = &blockSchema{args: "attribute operator value weight:number " + operatorArgs}
	spreadSchema        = &blockSchema{args: "attribute weight:number", blocks: []nested{{"target*", targetSchema}}}
	targetSchema        = &blockSchema{label: labelRequired, args: "percent:number"}
	migrateSchema       = &blockSchema{args: "health_check healthy_deadline:duration max_parallel:number min_healthy_time:duration"}
	disconnectSchema    = &blockSchema{args: "lost_after:duration reconcile replace:bool stop_on_client_after:duration"}
	ephemeralDiskSchema = &blockSchema{args: "migrate:bool size:number sticky:bool"}
	scalingSchema       = &blockSchema{
		label:  labelOptional,
		args:   "enabled:bool max:number min:number type",
		blocks: []nested{{"policy", anythingSchema}},
	}
	consulSchema      = &blockSchema{args: "cluster namespace partition"}
	multiregionSchema = &blockSchema{blocks: []nested{{"region*", regionSchema}, {"strategy", strategySchema}}}
	regionSchema      = &blockSchema{label: labelRequired, args: "count:number datacenters:texts node_pool", blocks: []nested{{"meta", stringsSchema}}}
	strategySchema    = &blockSchema{args: "max_parallel:number on_failure"}
	numaSchema        = &blockSchema{args: "affinity devices:texts"}
	uiSchema          = &blockSchema{args: "description", blocks: []nested{{"link*", linkSchema}}}
	linkSchema        = &blockSchema{args: "label url"}
	actionSchema      = &blockSchema{label: labelRequired, args: "args:texts command"}
)

// What only Nomad can do.
var (
	scheduleSchema = &blockSchema{blocks: []nested{{"cron", cronSchema}}}
	cronSchema     = &blockSchema{args: "end start timezone"}
	deviceSchema   = &blockSchema{
		label:  labelRequired,
		args:   "count:number",
		blocks: []nested{{"affinity*", affinitySchema}, {"constraint*", constraintSchema}},
	}
	csiPluginSchema    = &blockSchema{args: "health_timeout:duration id mount_dir stage_publish_base_dir type"}
	mountOptionsSchema = &blockSchema{args: "fs_type mount_flags:texts"}
)

// Consul's service mesh.
var (
	connectSchema = &blockSchema{
		args:   "native:bool",
		blocks: []nested{{"gateway", gatewaySchema}, {"sidecar_service", sidecarServiceSchema}, {"sidecar_task", sidecarTaskSchema}},
	}
	sidecarServiceSchema = &blockSchema{
		args:   "disable_default_tcp_check:bool port tags:texts",
		blocks: []nested{{"meta", stringsSchema}, {"proxy", proxySchema}},
	}
	sidecarTaskSchema = &blockSchema{
		args: "driver kill_signal kill_timeout:duration name shutdown_delay:duration user",
		blocks: []nested{
			{"config", anythingSchema}, {"env", stringsSchema}, {"identity*", identitySchema}, {"logs", logsSchema},
			{"meta", stringsSchema}, {"resources", resourcesSchema}, {"volume_mount*", volumeMountSchema},
		},
	}
	proxySchema = &blockSchema{
		args:   "local_service_address local_service_port:number",
		blocks: []nested{{"config", anythingSchema}, {"expose", exposeSchema}, {"transparent_proxy", transparentProxySchema}, {"upstreams*", upstreamsSchema}},
	}
	exposeSchema    = &blockSchema{blocks: []nested{{"path*", pathSchema}}}
	pathSchema      = &blockSchema{args: "listener_port local_path_port:number path protocol"}
	upstreamsSchema = &blockSchema{
		args: "datacenter destination_name destination_namespace destination_partition destination_peer destination_type " +
			"local_bind_address local_bind_port:number local_bind_socket_mode local_bind_socket_path",
		blocks: []nested{{"config", anythingSchema}, {"mesh_gateway", meshGatewaySchema}},
	}
	meshGatewaySchema      = &blockSchema{args: "mode"}
	transparentProxySchema = &blockSchema{
		args: "exclude_inbound_ports:texts exclude_outbound_cidrs:texts exclude_outbound_ports:numbers exclude_uids:texts no_dns:bool outbound_port:number uid",
	}
	gatewaySchema = &blockSchema{
		blocks: []nested{{"ingress", ingressSchema}, {"mesh", meshSchema}, {"proxy", gatewayProxySchema}, {"terminating", terminatingSchema}},
	}
	gatewayProxySchema = &blockSchema{
		args:   "connect_timeout:duration envoy_dns_discovery_type envoy_gateway_bind_tagged_addresses:bool envoy_gateway_no_default_bind:bool",
		blocks: []nested{{"config", anythingSchema}, {"envoy_gateway_bind_addresses*", envoyGatewayBindAddressesSchema}},
	}
	envoyGatewayBindAddressesSchema = &blockSchema{label: labelRequired, args: "address port:number"}
	meshSchema                      = &blockSchema{}
	ingressSchema                   = &blockSchema{blocks: []nested{{"listener*", listenerSchema}, {"tls", tlsSchema}}}
	tlsSchema                       = &blockSchema{args: "cipher_suites:texts enabled:bool tls_max_version tls_min_version", blocks: []nested{{"sds", sdsSchema}}}
	sdsSchema                       = &blockSchema{args: "cert_resource cluster_name"}
	listenerSchema                  = &blockSchema{args: "port:number protocol", blocks: []nested{{"service*", ingressServiceSchema}}}
	ingressServiceSchema            = &blockSchema{
		args:   "hosts:texts max_concurrent_requests:number max_connections:number max_pending_requests:number name",
		blocks: []nested{{"request_headers", headerEditsSchema}, {"response_headers", headerEditsSchema}, {"tls", tlsSchema}},
	}
	headerEditsSchema   = &blockSchema{args: "remove:texts", blocks: []nested{{"add", stringsSchema}, {"set", stringsSchema}}}
	terminatingSchema   = &blockSchema{blocks: []nested{{"service*", linkedServiceSchema}}}
	linkedServiceSchema = &blockSchema{args: "ca_file cert_file key_file name sni"}
)
