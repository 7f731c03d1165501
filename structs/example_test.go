package structs_test

import (
	"errors"
	"fmt"

	"github.com/volclaim/volclaim/structs"
)

// Every refusal has a reason to match on, and malformed input has all its faults named.
func ExampleRefusal() {
	err := structs.Register{ID: "db"}.Validate()
	fmt.Println(errors.Is(err, structs.ReasonInvalid))
	fmt.Println(err)
	// Output:
	// true
	// invalid volume: Plugin is empty; ExternalID is empty
}

func ExampleVolumeRequest_Key() {
	request := structs.VolumeRequest{ID: "data", PerAllocation: true}
	fmt.Println(request.Key(structs.Allocation{Namespace: "team", Index: 2}))
	// Output:
	// team/data[2]
}
