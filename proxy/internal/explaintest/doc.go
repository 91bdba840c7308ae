// Package explaintest tests dry runs across listeners, filters, the router and the admin interface.
package explaintest
