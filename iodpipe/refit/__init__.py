"""`best`'s last stage on GFL: fitting the class layer again, to stored points of all steps' images."""
