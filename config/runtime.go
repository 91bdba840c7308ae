package config

import (
	"math"
	"strconv"
	"strings"
	"sync/atomic"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

// Runtime holds the values of Envoy's runtime keys, which override defaults in the configuration. Its methods suit any
// goroutine, and reading allocates nothing. A nil Runtime has no keys. A value of the wrong type counts as absent.
type Runtime struct {
	values atomic.Pointer[map[string]runtimeValue]
}

// runtimeValue is one value, read in each way that it can be.
type runtimeValue struct {
	number                     float64
	flag                       bool
	chance                     Chance
	isNumber, isFlag, isChance bool
}

// RuntimeKeys flattens a layer as Envoy does: {a: {b: 1}} has the key "a.b". A fraction, with its numerator and
// denominator, is one value.
func RuntimeKeys(layer *structpb.Struct) map[string]*structpb.Value {
	keys := map[string]*structpb.Value{}
	var walk func(prefix string, s *structpb.Struct)
	walk = func(prefix string, s *structpb.Struct) {
		for name, v := range s.GetFields() {
			inner := v.GetStructValue().GetFields()
			if len(inner) > 0 && inner["numerator"] == nil && inner["denominator"] == nil {
				walk(prefix+name+".", v.GetStructValue())
			} else {
				keys[prefix+name] = v
			}
		}
	}
	walk("", layer)
	return keys
}

// Set replaces all values at once. The keys are those of [RuntimeKeys].
func (rt *Runtime) Set(keys map[string]*structpb.Value) {
	values := make(map[string]runtimeValue, len(keys))
	for key, v := range keys {
		values[key] = readRuntimeValue(v)
	}
	rt.values.Store(&values)
}

func readRuntimeValue(v *structpb.Value) runtimeValue {
	switch kind := v.GetKind().(type) {
	case *structpb.Value_BoolValue:
		return runtimeValue{flag: kind.BoolValue, isFlag: true}
	case *structpb.Value_NumberValue:
		return runtimeNumber(kind.NumberValue)
	case *structpb.Value_StringValue:
		text := strings.ToLower(strings.TrimSpace(kind.StringValue))
		if n, err := strconv.ParseFloat(text, 64); err == nil {
			return runtimeNumber(n)
		}
		return runtimeValue{flag: text == "true", isFlag: text == "true" || text == "false"}
	case *structpb.Value_StructValue:
		fields := kind.StructValue.GetFields()
		numerator := min(max(readRuntimeValue(fields["numerator"]).number, 0), math.MaxUint32)
		denominator := typev3.FractionalPercent_DenominatorType_value[strings.ToUpper(fields["denominator"].GetStringValue())]
		return runtimeValue{chance: Chance(numerator) * unit(typev3.FractionalPercent_DenominatorType(denominator)), isChance: len(fields) > 0}
	}
	return runtimeValue{}
}

// runtimeNumber reads a whole number as a flag and as a percentage too, as Envoy does.
func runtimeNumber(n float64) runtimeValue {
	if math.IsNaN(n) {
		return runtimeValue{}
	}
	v := runtimeValue{number: n, isNumber: true}
	if n >= 0 && n == math.Trunc(n) {
		v.flag, v.isFlag = n != 0, true
		v.chance, v.isChance = Chance(min(n, 100))*10_000, true
	}
	return v
}

func (rt *Runtime) value(key string) runtimeValue {
	if rt == nil || key == "" {
		return runtimeValue{}
	}
	if values := rt.values.Load(); values != nil {
		return (*values)[key]
	}
	return runtimeValue{}
}

// Uint returns a key's number, or unset.
func (rt *Runtime) Uint(key string, unset uint64) uint64 {
	if v := rt.value(key); v.isNumber && v.number >= 0 {
		return uint64(min(v.number, 1<<62))
	}
	return unset
}

// Float returns a key's number, or unset.
func (rt *Runtime) Float(key string, unset float64) float64 {
	if v := rt.value(key); v.isNumber {
		return v.number
	}
	return unset
}

// Bool returns a key's flag, or unset.
func (rt *Runtime) Bool(key string, unset bool) bool {
	if v := rt.value(key); v.isFlag {
		return v.flag
	}
	return unset
}

// Chance returns a key's fraction, or its number as a percentage, or unset.
func (rt *Runtime) Chance(key string, unset Chance) Chance {
	if v := rt.value(key); v.isChance {
		return v.chance
	}
	return unset
}

// RuntimeChance is a probability that a runtime key may override.
type RuntimeChance struct {
	Runtime *Runtime
	Key     string
	Default Chance
}

// RuntimeChance reads a RuntimeFractionalPercent. If there is none, the chance is unset.
func (r Report) RuntimeChance(p *corev3.RuntimeFractionalPercent, unset Chance) RuntimeChance {
	return RuntimeChance{r.Runtime(), p.GetRuntimeKey(), Fraction(p.GetDefaultValue(), unset)}
}

// Load returns the chance that holds now.
func (c RuntimeChance) Load() Chance { return c.Runtime.Chance(c.Key, c.Default) }

// Hit draws once.
func (c RuntimeChance) Hit() bool { return c.Load().Hit() }

// RuntimeFlag is a switch that a runtime key may override.
type RuntimeFlag struct {
	Runtime *Runtime
	Key     string
	Default bool
}

// RuntimeFlag reads a RuntimeFeatureFlag. As in Envoy, one that is absent is on.
func (r Report) RuntimeFlag(f *corev3.RuntimeFeatureFlag) RuntimeFlag {
	return RuntimeFlag{r.Runtime(), f.GetRuntimeKey(), Or(f.GetDefaultValue(), true)}
}

// Load reports whether the switch is on now.
func (f RuntimeFlag) Load() bool { return f.Runtime.Bool(f.Key, f.Default) }
