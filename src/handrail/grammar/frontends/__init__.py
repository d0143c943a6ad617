"""One front end for each notation. Each lowers its source to terms."""
