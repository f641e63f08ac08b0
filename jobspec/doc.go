// Package jobspec reads job files: HCL in, typed jobs with source ranges and
// diagnostics out. It touches no network and no data directory.
//
// A loaded job has its defaults and inheritance applied. Variables that are
// known only at run time, such as ${NOMAD_TASK_DIR}, stand in its strings as
// they were typed, until [Task.Resolve] evaluates the task for one instance.
//
// # Blocks
//
// A block's type, schema, decoding and checks are in the file that is named for it.
// To add an argument, add it to the type, the schema and the decoder in that file.
//
//	job, group, task      the frame
//	update, network, restart, logs, lifecycle, depends_on, resources, env, config
//	                      how tasks run; env has meta too
//	service, check        what a task offers, and its health
//	identity, vault, certificate, ca_bundle, template*, registry_auth, secret
//	                      the input blocks: what a task depends on
//	signer, change_mode   what input blocks share
//	variable              variables and locals; variable_values has those from outside
//	nomad                 Nomad's blocks that are only checked
//
// To add an input block, copy ca_bundle.go and edit no other file. Its init function
// puts the block in the language, and the engine gets it from a task with [Blocks].
// input.go and input_paths.go check its name, and the paths and variables that it claims.
//
// # From text to a task
//
//	load*        [Load] finds the files, parses them, and makes a tree of nodes
//	json*        the JSON syntax, read into the tree that the native one gives
//	schema*      what a block may hold, and the types of arguments
//	eval*        expressions, and their functions
//	limits*      bounds on the size of a file and on the work that it can cause
//	node         a block that is checked against its schema and evaluated
//	decoder      what the blocks' files use to make typed values of nodes
//	resolve*     run-time variables; the same decoders run again for an instance
//	sensitive*   finds what is computed from a sensitive variable, and hides it
//	diagnostic*  diagnostics, their rules, and the comments that silence them
//
// text, duration and signal read values that the engine and the commands also meet.
package jobspec
