// Package config reads Envoy configuration so that no field is silently ignored.
//
// Whoever reads a message declares [Fields] for it, and reads it through a [Report]:
//
//	var fields = &config.Fields{Rules: []config.Rule{{Message: "acme.Quota", Works: "limit", Ignored: "log_tag"}}}
//
//	var quota acmepb.Quota
//	if r = r.With(fields); r.Unpack(typedConfig, &quota) { ... }
//
// A field that is set has one of three outcomes. It works. Or it only concerns telemetry or tuning, and is reported as
// having no effect. Or it is a lack: valid, but not implemented. A field that no rule lists is a lack, so a newer API
// cannot bring a field that goes unnoticed.
//
// A lack and a wrong value both NACK their resource, but they end differently. With a wrong value the last good version
// goes on serving. A resource that has only lacks may take effect, once [Report.Contain] has closed each part that
// holds one.
package config
