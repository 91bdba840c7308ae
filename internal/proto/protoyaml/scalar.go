package protoyaml

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// scalar reads the value of a field that is not a message.
func scalar(n node, fd protoreflect.FieldDescriptor) (protoreflect.Value, error) {
	if n.kind == null && takesNull(fd) {
		return protoreflect.ValueOfEnum(0), nil
	}
	if !n.kind.scalar() {
		return protoreflect.Value{}, fmt.Errorf("want a single %s, got %s", fd.Kind(), n.kind)
	}
	switch fd.Kind() {
	case protoreflect.StringKind:
		return protoreflect.ValueOfString(n.text), nil
	case protoreflect.BytesKind:
		v, err := parseBytes(n.text)
		return protoreflect.ValueOfBytes(v), err
	case protoreflect.BoolKind:
		v, err := parseBool(n.text)
		return protoreflect.ValueOfBool(v), err
	case protoreflect.EnumKind:
		v, err := parseEnum(n, fd.Enum().Values())
		return protoreflect.ValueOfEnum(v), err
	case protoreflect.FloatKind:
		v, err := parseFloat(n.text, 32)
		return protoreflect.ValueOfFloat32(float32(v)), err
	case protoreflect.DoubleKind:
		v, err := parseFloat(n.text, 64)
		return protoreflect.ValueOfFloat64(v), err
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		v, err := parseInteger(n, math.MinInt32, math.MaxInt32)
		return protoreflect.ValueOfInt32(int32(v)), err
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		v, err := parseInteger(n, 0, math.MaxUint32)
		return protoreflect.ValueOfUint32(uint32(v)), err
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		v, err := parseInteger(n, 0, math.MaxUint64)
		return protoreflect.ValueOfUint64(v), err
	default:
		v, err := parseInteger(n, math.MinInt64, math.MaxInt64)
		return protoreflect.ValueOfInt64(int64(v)), err
	}
}

// parseBytes takes base64 in either alphabet, padded or not, and folded over lines.
func parseBytes(text string) ([]byte, error) {
	encoding := base64.RawStdEncoding
	if strings.ContainsAny(text, "-_") {
		encoding = base64.RawURLEncoding
	}
	v, err := encoding.DecodeString(strings.TrimRight(strings.Join(strings.Fields(text), ""), "="))
	if err != nil {
		return nil, errors.New("want bytes in base64") // the value may be a secret
	}
	return v, nil
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "y":
		return true, nil
	case "false", "no", "off", "n":
		return false, nil
	}
	return false, fmt.Errorf("want true or false, got %s", quote(text))
}

// parseEnum also takes any number, as protobuf does. The API's own validation refuses those that mean nothing.
func parseEnum(n node, values protoreflect.EnumValueDescriptors) (protoreflect.EnumNumber, error) {
	if v := values.ByName(protoreflect.Name(n.text)); v != nil {
		return v.Number(), nil
	}
	if v, err := parseInteger(n, math.MinInt32, math.MaxInt32); err == nil {
		return protoreflect.EnumNumber(v), nil
	}
	names := make([]string, values.Len())
	for i := range names {
		names[i] = string(values.Get(i).Name())
		if strings.EqualFold(names[i], n.text) {
			return values.Get(i).Number(), nil
		}
	}
	name, likely := nearest(n.text, names)
	switch {
	case likely:
		return 0, fmt.Errorf("unknown value %s; did you mean %s?", quote(n.text), name)
	case len(names) > 10:
		return 0, fmt.Errorf("unknown value %s; the nearest is %s", quote(n.text), name)
	}
	return 0, fmt.Errorf("unknown value %s; want one of %s", quote(n.text), strings.Join(names, ", "))
}

func parseFloat(text string, bits int) (float64, error) {
	switch strings.ToLower(text) {
	case ".inf", "+.inf", "-.inf", ".nan": // YAML's spellings
		text = strings.Replace(text, ".", "", 1)
	}
	v, err := strconv.ParseFloat(text, bits)
	if err != nil {
		return 0, fmt.Errorf("want a number that fits %d bits, got %s", bits, quote(text))
	}
	return v, nil
}

// parseInteger returns a whole number from least to most, in two's complement.
func parseInteger(n node, least int64, most uint64) (uint64, error) {
	digits, negative := strings.CutPrefix(n.text, "-")
	if !negative {
		digits = strings.TrimPrefix(digits, "+")
	}
	switch v, ok := magnitude(digits, n.kind == plain); {
	case ok && negative && v <= -uint64(least):
		return -v, nil
	case ok && !negative && v <= most:
		return v, nil
	}
	return 0, fmt.Errorf("want a whole number from %d to %d, got %s", least, most, quote(n.text))
}

// magnitude reads a whole number without a sign. In YAML without quotes, 0644 is octal and 0x1F hexadecimal.
func magnitude(digits string, prefixes bool) (uint64, bool) {
	if prefixes {
		if v, err := strconv.ParseUint(digits, 0, 64); err == nil {
			return v, true
		}
	}
	if v, err := strconv.ParseUint(digits, 10, 64); err == nil {
		return v, true
	}
	// What is left is 5.0 or 1e3. A float would round it, and only shows that exact arithmetic will be cheap.
	if len(digits) > 1000 || strings.Trim(digits, "0123456789.eE+-") != "" {
		return 0, false
	}
	rough, err := strconv.ParseFloat(digits, 64)
	if err != nil || rough < 1 {
		mantissa, _, _ := strings.Cut(strings.ToLower(digits), "e")
		return 0, err == nil && strings.Trim(mantissa, "0.") == ""
	}
	exact, ok := new(big.Rat).SetString(digits)
	if !ok || !exact.IsInt() || !exact.Num().IsUint64() {
		return 0, false
	}
	return exact.Num().Uint64(), true
}
