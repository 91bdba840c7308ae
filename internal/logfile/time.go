package logfile

import (
	"strings"
	"time"
)

// Time is the time of an event. As JSON it is a protobuf Timestamp, cut to milliseconds.
type Time time.Time

// MarshalText gives the time in UTC.
func (t Time) MarshalText() ([]byte, error) {
	return []byte(strings.TrimSuffix(time.Time(t).UTC().Format("2006-01-02T15:04:05.000"), ".000") + "Z"), nil
}
