package codec

import (
	"github.com/fxamacker/cbor/v2"

	"github.com/volclaim/volclaim/state"
)

// EncodeOutcome encodes the leader's answer to a forwarded call.
func EncodeOutcome(o state.Outcome) ([]byte, error) { return encoder.Marshal(o) }

// outcomeDecoder passes over fields that a newer leader adds: an outcome is
// read by one caller, and never stored.
var outcomeDecoder = must(cbor.DecOptions{MaxArrayElements: 1 << 20, UTF8: cbor.UTF8DecodeInvalid}.DecMode())

// DecodeOutcome undoes [EncodeOutcome].
func DecodeOutcome(data []byte) (o state.Outcome, err error) {
	if err := outcomeDecoder.Unmarshal(data, &o); err != nil {
		return state.Outcome{}, corrupt("the leader's answer: %v", err)
	}
	return o, nil
}
