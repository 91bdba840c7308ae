package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/hearth/hearth/server"
)

// validate prints the fields that have no effect, and returns the faults.
func validate(f *flags, opts server.Options, stdout io.Writer) error {
	boot, misread := f.bootstrap(f.allowUnknown)
	if errors.Is(misread, server.ErrUnknownField) && canReadTwice(f.configPath) {
		boot, _ = f.bootstrap(true) // to judge the rest in the same run; misread has any fault of this
	}
	if boot == nil {
		return misread
	}
	ignored, err := server.Validate(boot, opts)
	for _, field := range ignored {
		if f.allowUnknown || !errors.Is(field, server.ErrUnknownField) {
			fmt.Fprintln(stdout, "no effect:", field)
		}
	}
	err = errors.Join(misread, err)
	if err == nil {
		fmt.Fprintln(stdout, "configuration OK")
	}
	return err
}

// canReadTwice is false for a pipe, and true for no path.
func canReadTwice(path string) bool {
	info, err := os.Stat(path)
	return err != nil || info.Mode().IsRegular()
}
