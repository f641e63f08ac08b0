// Package signals gives Linux's signals their names, the real-time ones too.
package signals
