package support

// listenerRules covers listeners and filter chains.
var listenerRules = []rule{}

// listenerExtensions lists the listener and network filters that may be left out.
var listenerExtensions = []extension{}
