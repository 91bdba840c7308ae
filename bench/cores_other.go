//go:build !linux

package main

import "errors"

func (*suite) reserveCore() (alone func(launcher) launcher, err error) {
	return nil, errors.ErrUnsupported
}

func (*suite) shareCore() error { return errors.ErrUnsupported }
