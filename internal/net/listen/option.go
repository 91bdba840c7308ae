package listen

import (
	"fmt"
	"math"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"golang.org/x/sys/unix"

	"github.com/hearth/hearth/config"
)

// Option is one call of setsockopt.
type Option struct {
	state       corev3.SocketOption_SocketState
	level, name int
	number      int
	text        string // the value, unless empty
}

// AddOptions reads those socket options that suit the address. The report stands at the message that has the list.
func (s *Spec) AddOptions(options []*corev3.SocketOption, r config.Report) {
	for i, o := range options {
		at := r.Index("socket_options", i)
		for _, n := range []int64{o.GetLevel(), o.GetName(), o.GetIntValue()} {
			if n < math.MinInt32 || n > math.MaxUint32 {
				at.Invalid("", "%d does not fit in 32 bits", n)
			}
		}
		ip := s.IP.Addr()
		switch version := o.GetIpVersion(); {
		case o.GetType().GetDatagram() != nil && o.GetType().GetStream() == nil:
			at.Ignore("type", "a socket option for datagram sockets")
		case version == corev3.SocketOption_SOCKET_IP_VERSION_IPV4 && !ip.Is4(), version == corev3.SocketOption_SOCKET_IP_VERSION_IPV6 && !ip.Is6():
		default:
			s.Options = append(s.Options, Option{o.GetState(), int(o.GetLevel()), int(o.GetName()), int(o.GetIntValue()), string(o.GetBufValue())})
		}
	}
}

// SameSocket says whether a socket that was made for s suits other.
func (s Spec) SameSocket(other Spec) bool {
	if s.Path != "" { // one path has one socket, whose mode can be changed
		return s.Path == other.Path
	}
	return s.Address == other.Address && s.DualStack == other.DualStack && s.Freebind == other.Freebind &&
		s.Transparent == other.Transparent && slices.Equal(s.Options, other.Options)
}

func flag(level, name int, on bool) Option {
	o := Option{level: level, name: name}
	if on {
		o.number = 1
	}
	return o
}

func (o Option) set(fd int) (err error) {
	if o.text != "" {
		err = unix.SetsockoptString(fd, o.level, o.name, o.text)
	} else {
		err = unix.SetsockoptInt(fd, o.level, o.name, o.number)
	}
	if err != nil {
		return fmt.Errorf("socket option %d of level %d: %w", o.name, o.level, err)
	}
	return nil
}

func setAll(fd int, options []Option, state corev3.SocketOption_SocketState) error {
	for _, o := range options {
		if o.state == state {
			if err := o.set(fd); err != nil {
				return err
			}
		}
	}
	return nil
}
