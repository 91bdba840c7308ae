// Package cellog gives access logs CEL: the filter envoy.access_loggers.extension_filters.cel, and the operator %CEL()%.
package cellog

import (
	celv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/filters/cel/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/hearth/hearth/config"
	"github.com/hearth/hearth/lds"
	"github.com/hearth/hearth/proxy/expr"
	"github.com/hearth/hearth/proxy/filter"
	"github.com/hearth/hearth/proxy/internal/telemetry"
	"github.com/hearth/hearth/proxy/stream"
)

var fields = &config.Fields{Include: []*config.Fields{expr.Fields}, Rules: []config.Rule{
	{Message: "envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter", Works: "expression cel_config"},
}}

// Definition returns the log filter and the operator.
func Definition() filter.Definition {
	return filter.Definition{TypeURLs: filter.TypeURLs(new(celv3.ExpressionFilter)), Fields: fields, KeepsNothing: true, LogFilter: newFilter, Operators: operators}
}

// newFilter logs nothing for which the expression ends in an error.
func newFilter(ctx *filter.TelemetryContext, typed *anypb.Any) func(*stream.Info) bool {
	cfg := new(celv3.ExpressionFilter)
	if !ctx.Report.Unpack(typed, cfg) {
		return nil
	}
	return expr.NewEnv(ctx.FilterContext).Parse(cfg.GetExpression(), ctx.Report.At("expression")).Holds
}

func operators(fc *lds.FilterContext) stream.Operators {
	env := expr.NewEnv(fc)
	return stream.Operators{"CEL": func(text string, r config.Report) func(*stream.Info) string {
		var program *expr.Program // nil after a lack
		telemetry.Optional(r, "%CEL% has no value", func(r config.Report) { program = env.Parse(text, r) })
		return func(info *stream.Info) string {
			value, _ := program.Text(info)
			return value
		}
	}}
}
