package support

// transportRules covers transport sockets, secrets, HTTP protocol options and health checks.
var transportRules = []rule{}
