package warm

import (
	"errors"
	"time"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Pack wraps an encoded resource for a dump, without copying it. It returns nil for nil.
func Pack(md protoreflect.MessageDescriptor, wire []byte) *anypb.Any {
	if wire == nil {
		return nil
	}
	return &anypb.Any{TypeUrl: typeURL(md), Value: wire}
}

func typeURL(md protoreflect.MessageDescriptor) string {
	return "type.googleapis.com/" + string(md.FullName())
}

// Timestamp converts a time for a dump. It returns nil for the zero time.
func Timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// ClientStatus says, in the terms of a dump, how the resource stands with the control plane.
func (r Resource) ClientStatus() (adminv3.ClientResourceStatus, *adminv3.UpdateFailureState) {
	switch {
	case errors.Is(r.Err, ErrRemoved):
		return adminv3.ClientResourceStatus_DOES_NOT_EXIST, nil
	case r.Err != nil:
		return adminv3.ClientResourceStatus_NACKED, &adminv3.UpdateFailureState{Details: r.Err.Error()}
	case r.Wire == nil:
		return adminv3.ClientResourceStatus_REQUESTED, nil
	default:
		return adminv3.ClientResourceStatus_ACKED, nil
	}
}

// Dump describes the rejection, without the rejected bytes: what cannot be read cannot be redacted. It is nil for nil.
func (r *Rejection) Dump() *adminv3.UpdateFailureState {
	if r == nil {
		return nil
	}
	return &adminv3.UpdateFailureState{LastUpdateAttempt: Timestamp(r.At), Details: r.Err.Error(), VersionInfo: r.Version}
}
