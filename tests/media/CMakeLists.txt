tenon_probe(media_probe tenon_media)
