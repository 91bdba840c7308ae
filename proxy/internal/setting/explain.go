package setting

import (
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/stream"
)

// Explain notes the criteria of a request or connection, if it has any.
func (s *Subset) Explain(d *lds.DryRun, info *stream.Info) {
	merged := merge(merge(s.criteria, info.Peer.Metadata[balancingNamespace]), info.Metadata[balancingNamespace])
	if len(merged.GetFields()) > 0 {
		d.Subset = true
		d.Note("subset", "", "asks for hosts with the labels %v", merged.AsMap())
	}
}
