package assignment

import (
	"fmt"

	"github.com/hearth/hearth/internal/proto/xdswire"
)

func checkCounts(groups, endpoints int) error {
	switch {
	case groups > maxGroups:
		return fmt.Errorf("%d localities exceed the limit of %d", groups, maxGroups)
	case endpoints > maxEndpoints:
		return fmt.Errorf("%d endpoints exceed the limit of %d", endpoints, maxEndpoints)
	}
	return nil
}

// checkSize applies the limits before anything is allocated, whatever the encoding.
func checkSize(wire []byte) error {
	groups, endpoints := 0, 0
	eachSecondField(wire, func(group []byte) {
		groups++
		eachSecondField(group, func([]byte) { endpoints++ })
	})
	return checkCounts(groups, endpoints)
}

// eachSecondField visits field 2, which holds an assignment's localities and a locality's endpoints.
func eachSecondField(wire []byte, visit func(body []byte)) {
	for f, rest, ok := xdswire.ReadField(wire); ok; f, rest, ok = xdswire.ReadField(rest) {
		if f.Number == 2 && f.Delimited {
			visit(f.Value)
		}
	}
}
