package stream

import (
	"cmp"
	"errors"
	"slices"

	"github.com/hearth/hearth/internal/net/httpio"
	"github.com/hearth/hearth/upstream"
)

// Flag is one of Envoy's response flags, as a log shows it.
type Flag string

// The flags that the proxy and its filters set.
const (
	NoHealthyUpstream     Flag = "UH"
	ConnectFailure        Flag = "UF"
	Overflow              Flag = "UO"
	NoRoute               Flag = "NR"
	NoCluster             Flag = "NC"
	NoFilterConfig        Flag = "NFCF" // also for a route that is closed
	RetriesExceeded       Flag = "URX"
	UpstreamTimeout       Flag = "UT"
	UpstreamTerminated    Flag = "UC"
	UpstreamReset         Flag = "UR"
	UpstreamProtocolError Flag = "UPE"
	UpstreamMaxDuration   Flag = "UMSDR"
	LocalReset            Flag = "LR"
	DownstreamTerminated  Flag = "DC"
	DownstreamReset       Flag = "DR"
	DownstreamProtocol    Flag = "DPE"
	DurationTimeout       Flag = "DT"
	IdleTimeout           Flag = "SI"
	FailedHealthCheck     Flag = "LH"
	Dropped               Flag = "DO"
	OverloadManager       Flag = "OM"
	DelayInjected         Flag = "DI"
	FaultInjected         Flag = "FI"
	RateLimited           Flag = "RL"
	RateLimitServiceError Flag = "RLSE"
	Unauthorized          Flag = "UAEX"
)

// Flag adds a response flag.
func (i *Info) Flag(f Flag) {
	if f != "" && !i.HasFlag(f) {
		i.Flags = append(i.Flags, f)
	}
}

// HasFlag reports whether a response flag has been added.
func (i *Info) HasFlag(f Flag) bool { return slices.Contains(i.Flags, f) }

// FlagText returns the response flags with commas between them.
func (i *Info) FlagText() string { return i.joinFlags(func(f Flag) string { return string(f) }) }

func (i *Info) joinFlags(name func(Flag) string) string {
	var text string
	for n, f := range i.Flags {
		if n > 0 {
			text += ","
		}
		text += name(f)
	}
	return text
}

var longFlags = map[Flag]string{
	NoHealthyUpstream: "NoHealthyUpstream", ConnectFailure: "UpstreamConnectionFailure", Overflow: "UpstreamOverflow", NoRoute: "NoRouteFound",
	NoCluster: "NoClusterFound", NoFilterConfig: "NoFilterConfigFound", RetriesExceeded: "UpstreamRetryLimitExceeded",
	UpstreamTimeout: "UpstreamRequestTimeout", UpstreamTerminated: "UpstreamConnectionTermination", UpstreamReset: "UpstreamRemoteReset",
	UpstreamProtocolError: "UpstreamProtocolError", UpstreamMaxDuration: "UpstreamMaxStreamDurationReached", LocalReset: "LocalReset",
	DownstreamTerminated: "DownstreamConnectionTermination", DownstreamReset: "DownstreamRemoteReset", DownstreamProtocol: "DownstreamProtocolError",
	DurationTimeout: "DurationTimeout", IdleTimeout: "StreamIdleTimeout",
	FailedHealthCheck: "FailedLocalHealthCheck", Dropped: "DropOverload", OverloadManager: "OverloadManagerTerminated",
	DelayInjected: "DelayInjected", FaultInjected: "FaultInjected", RateLimited: "RateLimited", RateLimitServiceError: "RateLimitServiceError",
	Unauthorized: "UnauthorizedExternalService",
}

func (f Flag) long() string { return cmp.Or(longFlags[f], string(f)) }

// Failed adds the flag for an error from a cluster, if it has one.
func (i *Info) Failed(err error) {
	switch {
	case errors.Is(err, upstream.ErrUnknownCluster):
		i.Flag(NoCluster)
	case errors.Is(err, upstream.ErrNoHealthyHost):
		i.Flag(NoHealthyUpstream)
	case errors.Is(err, upstream.ErrDropped):
		i.Flag(Dropped)
	case errors.Is(err, upstream.ErrOverflow):
		i.Flag(Overflow)
	case errors.Is(err, upstream.ErrStreamDuration):
		i.Flag(UpstreamMaxDuration)
	case errors.Is(err, upstream.ErrTimeout), errors.Is(err, upstream.ErrPerTryTimeout):
		i.Flag(UpstreamTimeout)
	case errors.Is(err, upstream.ErrConnect):
		i.Flag(ConnectFailure)
		i.UpstreamError = err
	case errors.Is(err, upstream.ErrRefused), errors.Is(err, httpio.ErrStreamReset):
		i.Flag(UpstreamReset)
	case errors.Is(err, httpio.ErrProtocol):
		i.Flag(UpstreamProtocolError)
	case errors.Is(err, upstream.ErrReset):
		i.Flag(UpstreamTerminated)
	}
}
