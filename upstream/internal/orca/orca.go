// Package orca reads the load reports that hosts put in their responses (Open Request Cost Aggregation).
package orca

import (
	"encoding/base64"
	"errors"
	"fmt"
	"iter"
	"math"
	"net/http"
	"strconv"
	"strings"

	orcav3 "github.com/cncf/xds/go/xds/data/orca/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// Report is one host's account of its load.
type Report = orcav3.OrcaLoadReport

const (
	header       = "Endpoint-Load-Metrics"
	binaryHeader = "Endpoint-Load-Metrics-Bin"

	// MaxSize limits a report, in bytes.
	MaxSize = 16 << 10
	// maxValue is far above any real metric, and keeps sums exact enough.
	maxValue = 1e12
)

// Parse reads the report in headers or trailers. It returns nil and no error if there is none.
func Parse(h http.Header) (*Report, error) {
	format, text := "BIN", h.Get(binaryHeader)
	if text == "" {
		format, text, _ = strings.Cut(h.Get(header), " ")
	}
	if len(text) > MaxSize {
		return nil, fmt.Errorf("it exceeds the limit of %d bytes", MaxSize)
	}
	r := new(Report)
	var err error
	switch format {
	case "":
		return nil, nil
	case "BIN":
		err = parseBinary(text, r)
	case "JSON":
		err = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal([]byte(text), r)
	case "TEXT":
		err = parseText(text, r)
	default:
		err = errors.New("it starts with none of TEXT, JSON and BIN")
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

func parseBinary(text string, r *Report) error {
	wire, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "=")) // gRPC leaves the padding out
	if err != nil {
		return err
	}
	return proto.Unmarshal(wire, r)
}

func parseText(text string, r *Report) error {
	for entry := range strings.SplitSeq(text, ",") {
		name, number, _ := strings.Cut(entry, "=")
		name = strings.TrimSpace(name)
		value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if err != nil {
			return fmt.Errorf("%.64q is not NAME=NUMBER", entry)
		}
		field, key, _ := strings.Cut(name, ".")
		switch number, table := scalar(r, name), table(r, field); {
		case number != nil:
			*number = value
		case table == nil || key == "":
			return fmt.Errorf("%.64q is not a metric", name)
		case *table == nil:
			*table = map[string]float64{key: value}
		default:
			(*table)[key] = value
		}
	}
	return nil
}

func scalar(r *Report, name string) *float64 {
	switch name {
	case "cpu_utilization":
		return &r.CpuUtilization
	case "mem_utilization":
		return &r.MemUtilization
	case "application_utilization":
		return &r.ApplicationUtilization
	case "rps_fractional":
		return &r.RpsFractional
	case "eps":
		return &r.Eps
	}
	return nil
}

func table(r *Report, name string) *map[string]float64 {
	switch name {
	case "named_metrics":
		return &r.NamedMetrics
	case "utilization":
		return &r.Utilization
	case "request_cost":
		return &r.RequestCost
	}
	return nil
}

// IsMetric reports whether a report can have something of that name.
func IsMetric(name string) bool {
	field, key, _ := strings.Cut(name, ".")
	return scalar(new(Report), name) != nil || key != "" && table(new(Report), field) != nil
}

// Select yields the metrics with these names, such as "eps", "named_metrics.queue" or "utilization.*". It leaves out
// values that are not numbers, or are absurdly large.
func Select(r *Report, names []string) iter.Seq2[string, float64] {
	return func(yield func(string, float64) bool) {
		more := true
		offer := func(name string, value float64) {
			if more && math.Abs(value) <= maxValue {
				more = yield(name, value)
			}
		}
		for _, name := range names {
			field, key, _ := strings.Cut(name, ".")
			switch number, table := scalar(r, name), table(r, field); {
			case number != nil:
				offer(name, *number)
			case table == nil:
			case key == "*":
				for key, value := range *table {
					offer(field+"."+key, value)
				}
			default:
				if value, ok := (*table)[key]; ok {
					offer(name, value)
				}
			}
		}
	}
}
