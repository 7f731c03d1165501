// Package nomad reads Nomad's state, and explains its CSI volumes. The state may be:
//
//   - the .snap file that `nomad operator snapshot save` writes, also gzipped again or zipped
//   - its state.bin alone, or the folder of one snapshot
//   - a server's raft or data directory, of which the newest snapshot is read
//
// A .snap file is a gzipped tar of meta.json, state.bin and SHA256SUMS. state.bin
// is a msgpack header, then records: a type byte and a map by field name. It is
// read as a stream, and only the fields that an explanation needs are kept, so
// secrets, mount options and jobs can reach no output.
//
// Nomad's state may break volclaim's admission rules, so its records become rows
// directly, with no commands. The store's denormalization then decides which
// claims are past. Obstacles are worked out here, from what Nomad records, and
// come with no remedy: volclaim's are operations that Nomad does not have.
package nomad
