package headermutation

import (
	"net/url"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/proxy/filter/internal/query"
	"github.com/hearth/hearth/proxy/stream"
)

// queryEdit removes one parameter, adds one, or both.
type queryEdit struct {
	remove, name string
	value        stream.Format
	action       corev3.KeyValueAppend_KeyValueAppendAction
}

func newQueryEdit(cfg *corev3.KeyValueMutation, r config.Report) queryEdit {
	record := cfg.GetAppend().GetRecord()
	text, isText := record.GetValue().GetKind().(*structpb.Value_StringValue)
	edit := queryEdit{remove: cfg.GetRemove(), name: record.GetKey(), action: cfg.GetAppend().GetAction()}
	switch {
	case cfg.GetAppend() == nil && edit.remove == "":
		r.Invalid("", "needs append or remove")
	case cfg.GetAppend() == nil:
	case !isText:
		r.Invalid("append.record.value", "must be a string")
	default:
		edit.value = stream.NewFormat(text.StringValue, r.At("append.record.value"))
	}
	return edit
}

func (e queryEdit) apply(info *stream.Info) {
	target := info.Head().Path
	if e.remove != "" {
		target = query.Remove(target, e.remove)
	}
	switch present := query.Values(target, e.name) != nil; {
	case e.name == "", e.action == corev3.KeyValueAppend_ADD_IF_ABSENT && present, e.action == corev3.KeyValueAppend_OVERWRITE_IF_EXISTS && !present:
	case e.action == corev3.KeyValueAppend_APPEND_IF_EXISTS_OR_ADD && present:
		target += "&" + escape(e.name) + "=" + escape(e.value.String(info))
	default:
		target = query.Set(target, escape(e.name), escape(e.value.String(info)))
	}
	info.SetPath(target)
}

// escape keeps a value, which may be a client's, from becoming parameters of its own.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
