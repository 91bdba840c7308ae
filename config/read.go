package config

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// Forever stands for any longer duration, so that the sum of a few durations cannot overflow.
const Forever = 50 * 365 * 24 * time.Hour

// Duration reads a duration of at most [Forever], or returns unset if there is none. A negative one rejects the resource.
func (r Report) Duration(field string, d *durationpb.Duration, unset time.Duration) time.Duration {
	if d == nil {
		return unset
	}
	value := d.AsDuration()
	if value < 0 {
		r.Invalid(field, "%v is negative", value)
	}
	return min(max(value, 0), Forever)
}

// Or returns the value of a wrapper such as [wrapperspb.BoolValue], or unset if it is nil.
func Or[T, W any, P interface {
	*W
	GetValue() T
}](wrapper P, unset T) T {
	if wrapper == nil {
		return unset
	}
	return wrapper.GetValue()
}

// Count is [Or] for a number that must fit an int on every platform.
func Count(v *wrapperspb.UInt32Value, unset int) int {
	if v == nil {
		return unset
	}
	return int(min(v.GetValue(), math.MaxInt32))
}

// Chance is a probability, in millionths.
type Chance uint64

// Always is the chance of 1.
const Always Chance = 1e6

// Fraction converts a fractional percentage, or returns unset if there is none.
func Fraction(p *typev3.FractionalPercent, unset Chance) Chance {
	if p == nil {
		return unset
	}
	return Chance(p.GetNumerator()) * unit(p.GetDenominator())
}

func unit(denominator typev3.FractionalPercent_DenominatorType) Chance {
	switch denominator {
	case typev3.FractionalPercent_MILLION:
		return 1
	case typev3.FractionalPercent_TEN_THOUSAND:
		return 100
	default:
		return 10_000
	}
}

// Hit draws once.
func (c Chance) Hit() bool { return c >= Always || c > 0 && rand.N(Always) < c }

// CIDR reads an address range, with the bits past its length cleared. As in Envoy, a length that exceeds the address's
// stands for the whole address. A bad address rejects the resource, and gives a prefix that contains nothing.
func (r Report) CIDR(c *corev3.CidrRange) netip.Prefix {
	addr, err := netip.ParseAddr(c.GetAddressPrefix())
	if err != nil {
		r.Invalid("address_prefix", "%q is not an IP address", c.GetAddressPrefix())
		return netip.Prefix{}
	}
	return netip.PrefixFrom(addr, min(Count(c.GetPrefixLen(), 0), addr.BitLen())).Masked()
}
