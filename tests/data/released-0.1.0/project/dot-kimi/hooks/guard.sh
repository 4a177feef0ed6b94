#!/bin/sh
if grep -q forbidden; then echo 'That name is not allowed.' >&2; exit 2; fi
