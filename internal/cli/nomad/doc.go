// Package nomad reads the file that `nomad operator snapshot save` writes, and
// explains its CSI volumes.
//
// The file is a gzipped tar of meta.json, state.bin and SHA256SUMS. state.bin
// is a msgpack header, then records: a type byte and a map by field name. It is
// read as a stream, and only the fields that an explanation needs are kept, so
// secrets, mount options and jobs can reach no output.
//
// Nomad's state may break volclaim's admission rules, so its records become rows
// directly, with no commands. The store's denormalization then decides which
// claims are past. Obstacles are worked out here, from what Nomad records, and
// come with no remedy: volclaim's are operations that Nomad does not have.
package nomad
