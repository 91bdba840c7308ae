package support

// bootstrapRules covers the bootstrap.
var bootstrapRules = []rule{}

// bootstrapExtensions lists the bootstrap extensions that may be left out.
var bootstrapExtensions = []extension{}
