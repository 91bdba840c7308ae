package assignment

import (
	"cmp"
	"unique"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
)

// Locality says where a host or a node runs. It is comparable, and the zero value has no names. A mesh has few localities,
// so equal ones share their memory, which is never that of an assignment's bytes.
type Locality struct{ shared unique.Handle[localityNames] }

type localityNames struct{ region, zone, subZone string }

// NewLocality returns the locality with these names, any of which may be empty.
func NewLocality(region, zone, subZone string) Locality {
	if region == "" && zone == "" && subZone == "" {
		return Locality{}
	}
	return Locality{unique.Make(localityNames{region, zone, subZone})}
}

// LocalityOf converts a locality, which may be nil.
func LocalityOf(l *corev3.Locality) Locality {
	return NewLocality(l.GetRegion(), l.GetZone(), l.GetSubZone())
}

// Names returns what [NewLocality] was given.
func (l Locality) Names() (region, zone, subZone string) {
	if l == (Locality{}) {
		return "", "", ""
	}
	names := l.shared.Value()
	return names.region, names.zone, names.subZone
}

// Proto converts the locality back.
func (l Locality) Proto() *corev3.Locality {
	m := new(corev3.Locality)
	m.Region, m.Zone, m.SubZone = l.Names()
	return m
}

// Compare orders localities by region, zone and sub-zone.
func (l Locality) Compare(o Locality) int {
	region, zone, subZone := l.Names()
	otherRegion, otherZone, otherSubZone := o.Names()
	return cmp.Or(cmp.Compare(region, otherRegion), cmp.Compare(zone, otherZone), cmp.Compare(subZone, otherSubZone))
}
