package structs

import (
	"fmt"
	"log/slog"
)

// Format implements [fmt.Formatter], and hides the flags.
func (m MountFlags) Format(f fmt.State, _ rune) { fmt.Fprintf(f, "[%d redacted]", len(m)) }

// A JSON log handler would encode mount flags, so whatever holds some is logged as text.

// LogValue implements [slog.LogValuer], and hides the flags.
func (m MountFlags) LogValue() slog.Value { return asText(m) }

// LogValue implements [slog.LogValuer], and hides the mount flags.
func (v Volume) LogValue() slog.Value { return asText(v) }

// LogValue implements [slog.LogValuer], and hides the mount flags.
func (c Register) LogValue() slog.Value { return asText(c) }

// LogValue implements [slog.LogValuer], and hides the mount flags.
func (v VolumeView) LogValue() slog.Value { return asText(v) }

// LogValue implements [slog.LogValuer], and hides the mount flags.
func (a Attachment) LogValue() slog.Value { return asText(a) }

// LogValue implements [slog.LogValuer], and hides the mount flags.
func (r ControllerRequest) LogValue() slog.Value { return asText(r) }

// LogValue implements [slog.LogValuer], and hides the mount flags.
func (r NodeRequest) LogValue() slog.Value { return asText(r) }

// LogValue implements [slog.LogValuer], and hides the mount flags.
func (r NodeExpandRequest) LogValue() slog.Value { return asText(r) }

// LogValue implements [slog.LogValuer], and hides the mount flags.
func (c CreateVolume) LogValue() slog.Value { return asText(c) }

// LogValue implements [slog.LogValuer], and hides the mount flags.
func (r CreateVolumeRequest) LogValue() slog.Value { return asText(r) }

// LogValue implements [slog.LogValuer], and hides the mount flags.
func (c CommandJSON) LogValue() slog.Value { return asText(c) }

// LogValue implements [slog.LogValuer], and hides the mount flags.
func (c Class) LogValue() slog.Value { return asText(c) }

// LogValue implements [slog.LogValuer], and hides the mount flags.
func (c UpsertClass) LogValue() slog.Value { return asText(c) }

func asText[T slog.LogValuer](value T) slog.Value { return slog.StringValue(fmt.Sprintf("%+v", value)) }
