package lds

import (
	"errors"
	"time"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
)

// AccessLogType is the key among a server's filters for the result of [AccessLog].
const AccessLogType = "type.googleapis.com/envoy.config.accesslog.v3.AccessLog"

// AccessLog returns the [Factory] for the entries of a listener's access_log. The report stands at the entry, whose fields
// build must judge. The function that it returns, which may be nil, is called for each connection once that is closed.
func AccessLog(build func(fc *FilterContext, config *accesslogv3.AccessLog) (func(*Ended), error)) Factory {
	return func(fc *FilterContext, config *anypb.Any) (Filter, error) {
		fc.role = accessLog
		cfg := new(accesslogv3.AccessLog)
		err := config.UnmarshalTo(cfg)
		if err == nil {
			fc.log, err = build(fc, cfg)
		}
		return placeholder(true), err
	}
}

// Ended is a connection that has been closed.
type Ended struct {
	// Conn is as the filters have left it.
	Conn *Conn
	// Start is when it was accepted.
	Start time.Time
	// Chain is the name of its filter chain, if it had one.
	Chain string
	// Err is why no network filter got it, or nil: [ErrNoChain], [ErrClosedPart], an error that matches [ErrHandshake], or that
	// of a listener filter or of a limit.
	Err error
}

// The reasons for which a connection reaches no network filter.
var (
	ErrNoChain    = errors.New("no filter chain matches")
	ErrClosedPart = errors.New("the connection is for a closed part of the configuration")
	ErrHandshake  = errors.New("the TLS handshake failed")

	errOverflow = errors.New("the listener has reached its limit of connections")
)

func (b *builder) buildLogs(f *front, logs []*accesslogv3.AccessLog, r config.Report) {
	factory := b.manager.factories[config.TypeName(&anypb.Any{TypeUrl: AccessLogType})]
	for i, cfg := range logs {
		at := r.Index("access_log", i)
		if factory == nil {
			at.Ignore("", "a listener's access log")
			continue
		}
		fc, _ := b.callFactory(&f.part, accessLog, factory, &anypb.Any{TypeUrl: AccessLogType, Value: encode(cfg, at)}, at)
		if fc != nil && fc.log != nil {
			f.logs = append(f.logs, fc.log)
		}
	}
}

// writeLogs tells the access logs of a connection. The caller must be a user of the front.
func (f *front) writeLogs(a *arrival) {
	ended := &Ended{Conn: a.conn, Start: a.start, Err: a.err}
	if a.chain != nil {
		ended.Chain = a.chain.name
	}
	for _, log := range f.logs {
		protect(f.log, "an access log panicked", func() { log(ended) })
	}
}
