// Package admission answers the two questions about a new claim: may it be
// made, and may it start? The FSM and the scheduler both ask here, so on the
// same state they agree.
//
// Admission counts holders only, so a claim on its way out never makes another
// fail. Start counts what is physically there. Both apply the one table of
// access modes.
package admission
