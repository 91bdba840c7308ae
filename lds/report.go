package lds

import "github.com/hearth/hearth/config"

// Report is where a filter notes all that is wrong with its configuration, and all that has no effect in it.
type Report = config.Report
