// Package secret holds certificates and validation contexts, and verifies peers against the latter.
//
// A TLS context has a [Holder] for each secret that it names. SDS or the bootstrap fills the holder, and each handshake
// reads its current value. What came from files follows those files.
package secret

import (
	"errors"
	"fmt"
	"sync/atomic"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/hearth/hearth/config"
)

// ErrAbsent means that a holder has not been given its secret yet, or only one that is closed.
var ErrAbsent = errors.New("not received yet")

// closedError is the lack of a validation context.
type closedError struct{ lack error }

func (e closedError) Error() string      { return "closed: " + e.lack.Error() }
func (closedError) Is(target error) bool { return target == ErrAbsent }

// Kind is what a secret holds.
type Kind string

// The kinds that a holder can ask for.
const (
	KindCertificate Kind = "tls_certificate"
	KindValidation  Kind = "validation_context"
)

// Secret is a decoded Secret resource. Many holders may share one.
type Secret struct {
	kind        Kind
	certificate *Certificate
	validation  *Validation
	closed      error // set in place of the validation
}

// Decode builds a secret from its encoding, and reads the files that it names. It returns nil if it rejects it, but for a
// validation context that has only lacks: that one is closed, and fails every handshake.
func Decode(wire []byte, r config.Report) *Secret {
	own := r.Fork().With(Fields) // r may hold findings about other secrets
	s := decode(wire, own)
	r.Merge(own)
	switch {
	case own.Err() == nil:
		return s
	case own.Valid() && s != nil && s.kind == KindValidation:
		return &Secret{kind: s.kind, closed: closedError{own.Err()}}
	}
	return nil
}

func decode(wire []byte, r config.Report) *Secret {
	var m tlsv3.Secret
	if !r.Decode(wire, &m) {
		return nil
	}
	s := new(Secret)
	switch t := m.GetType().(type) {
	case *tlsv3.Secret_TlsCertificate:
		s.kind, s.certificate = KindCertificate, NewCertificate(t.TlsCertificate, r.At("tls_certificate"))
	case *tlsv3.Secret_ValidationContext:
		s.kind, s.validation = KindValidation, NewValidation(t.ValidationContext, r.At("validation_context"))
	case *tlsv3.Secret_SessionTicketKeys:
		s.kind = "session_ticket_keys"
	case *tlsv3.Secret_GenericSecret:
		s.kind = "generic_secret"
	default:
		r.Invalid("", "a tls_certificate or a validation_context is required")
	}
	return s
}

// Ref says which secret a holder wants. Many holders may share one.
type Ref struct {
	Name   string
	Source *corev3.ConfigSource
	Kind   Kind
}

// Holder is the place where one TLS context finds one secret. It is safe for concurrent use.
type Holder struct {
	ref     *Ref
	value   atomic.Pointer[Secret]
	updates atomic.Uint64 // by SDS
}

// NewHolders returns an empty holder for each reference.
func NewHolders(refs []Ref) []Holder {
	holders := make([]Holder, len(refs))
	for i := range refs {
		holders[i].ref = &refs[i]
	}
	return holders
}

// Name is the name of the wanted secret.
func (h *Holder) Name() string { return h.ref.Name }

// Source says where the secret comes from; nil means the static secrets of the bootstrap. The message is shared, and
// must not be changed.
func (h *Holder) Source() *corev3.ConfigSource { return h.ref.Source }

// Set gives later handshakes the secret. One of the wrong kind is an error, and the old value stays.
func (h *Holder) Set(s *Secret) error {
	if s == nil {
		return fmt.Errorf("secret %q: no value", h.ref.Name)
	}
	if s.kind != h.ref.Kind {
		return fmt.Errorf("secret %q holds a %s, but is used as a %s", h.ref.Name, s.kind, h.ref.Kind)
	}
	old := h.value.Swap(s)
	if old != s && h.ref.Source != nil {
		h.updates.Add(1)
	}
	return nil
}

// Updates counts the secrets that SDS has given the holders.
func Updates(holders []Holder) (n uint64) {
	for i := range holders {
		n += holders[i].updates.Load()
	}
	return n
}

// Get returns the current value: a certificate or a validation context, according to the holder's kind.
func (h *Holder) Get() (*Certificate, *Validation, error) {
	s := h.value.Load()
	if s == nil {
		return nil, nil, fmt.Errorf("secret %q: %w", h.ref.Name, ErrAbsent)
	}
	if s.closed != nil {
		return nil, nil, fmt.Errorf("secret %q: %w", h.ref.Name, s.closed)
	}
	return s.certificate, s.validation, nil
}
