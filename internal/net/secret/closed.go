package secret

import (
	"cmp"
	"errors"
)

// ClosedValidation returns a validation context that fails every handshake, because of a lack.
func ClosedValidation(lack error) *Secret {
	return &Secret{kind: KindValidation, closed: closedError{lack}}
}

// IsValidation reports whether s is a validation context. It is false for nil.
func (s *Secret) IsValidation() bool { return s != nil && s.kind == KindValidation }

// IsClosed reports whether s is a validation context that fails every handshake. It is false for nil.
func (s *Secret) IsClosed() bool { return s != nil && s.closed != nil }

// closure says why v accepts nobody: one of its files has been replaced by one with a lack, which may trust fewer peers.
func (v Validation) closure() error {
	return cmp.Or(v.trust.closure(), v.spiffe.closure(), v.crls.closure())
}

func (v *rotating[T]) closure() error {
	if v.get() == nil {
		return nil
	}
	if lack := v.lack.Load(); lack != nil {
		return *lack
	}
	return nil
}

// FileLack returns the lack for which the files of v close it, or nil. It may read them.
func (v Validation) FileLack() error {
	if closed, is := errors.AsType[closedError](v.closure()); is {
		return closed.lack
	}
	return nil
}

// FileLack is [Validation.FileLack] for the validation context that h holds, if any.
func (h *Holder) FileLack() error {
	if _, v, _ := h.Get(); v != nil {
		return v.FileLack()
	}
	return nil
}
